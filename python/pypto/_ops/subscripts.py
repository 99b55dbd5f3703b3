"""What square brackets mean."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pypto import _integer_types, _symbolic
from pypto._types import (
    DT_BOOL,
    DT_INT64,
    DT_UINT64,
    FLOATS,
)
from tilewright._core import ErrorKind

from .binary import where
from .core import (
    Int,
    Ints,
    Operand,
    Tensor,
    as_tensor,
    builder,
    check_rank,
    check_shape,
    element_type,
    fail,
    integers,
    is_tensor,
    operand,
    product,
    syms,
    update,
    wrap,
)
from .creation import arange, zeros
from .indexing import from_either_end, gather, put, scatter_, take
from .layout import fillpad, reshape_corner, stack
from .reduction import cumsum, sum
from .windows import subscripts


def _is_gather(key: Any) -> bool:
    """Whether it is `t[dim:index]`."""
    return isinstance(key, slice) and key.step is None and is_tensor(key.stop) and key.stop.dim > 0


def is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is None and item.stop is None and item.step is None


def _is_selector(item: Any) -> bool:
    """A tensor of positions, or a mask. One integer is just a position."""
    return is_tensor(item) and (item.dim > 0 or item.dtype is DT_BOOL)


def _is_position(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice) or _is_selector(item))


def _items(key: Any) -> list[Any]:
    items = list(key) if isinstance(key, tuple) else [key]
    if any(_symbolic.type_of(item).is_bool for item in items):
        fail(
            ErrorKind.Index,
            "True and False cannot index a tensor; use an integer, such as int(flag), or None for a new dim",
        )
    return [_listed(item) if isinstance(item, list) else item for item in items]


def _listed(positions: list[Any]) -> Tensor:
    if any(_symbolic.type_of(each).is_bool for each in positions):
        fail(ErrorKind.Index, "a list of True and False cannot index a tensor; use a DT_BOOL tensor")
    if not positions:
        return zeros(0, dtype=DT_INT64)
    return stack([zeros(dtype=DT_INT64) + each for each in integers(positions)])


def read(tensor: Tensor, key: Any) -> Tensor | Int:
    if _is_gather(key):
        return gather(tensor, key.start, key.stop)
    items = _items(key)
    if any(map(_is_selector, items)):
        basic, dims, indices = _split(tensor, items)
        return take(tensor if all(map(is_whole, basic)) else window(tensor, basic), dims, indices)
    if len(items) == tensor.dim and all(map(_is_position, items)) and tensor.dtype not in {*FLOATS, DT_UINT64}:
        element = builder().read_element(tensor._value, syms(items))
        return _symbolic.from_sym(element, _integer_types.of_element(tensor.dtype.name))
    return window(tensor, items)


def write(tensor: Tensor, key: Any, value: Operand) -> None:
    """For any subscript but a lone `:`."""
    if _is_gather(key):
        scatter_(tensor, key.start, key.stop, value)
    elif any(map(_is_selector, items := _items(key))):
        _write_selected(tensor, items, value)
    else:
        write_window(tensor, items, value)


def window(tensor: Tensor, items: Sequence[Any]) -> Tensor:
    """For a subscript with no tensors in it."""
    return wrap(builder().subscript(tensor._value, subscripts(items)))


def write_window(tensor: Tensor, items: Sequence[Any], value: Operand) -> None:
    builder().write_subscript(tensor._value, subscripts(items), operand(value))


def _is_mask(item: Any) -> bool:
    return is_tensor(item) and item.dtype is DT_BOOL


def _split(tensor: Tensor, items: list[Any]) -> tuple[list[Any], list[int], list[Tensor]]:
    """The subscript with whole slices for its tensors, the dims that those are in its result, and their positions."""
    named = [item.dim if _is_mask(item) else int(item is not None and item is not ...) for item in items]
    spare = tensor.dim - len([dim for count in named for dim in range(count)])
    if spare < 0:
        fail(ErrorKind.Index, f"{tensor.dim - spare} indices are too many for a tensor of shape {tensor.shape}")
    basic: list[Any] = []
    dims: list[int] = []
    indices: list[Tensor] = []
    source = result = 0
    for item, count in zip(items, named):
        if _is_selector(item):
            sizes = tensor.shape[source : source + count]
            indices += positions_of_true(item, sizes) if _is_mask(item) else [from_either_end(item, sizes[0])]
            dims += range(result, result + count)
            basic += [slice(None)] * count
        else:
            basic.append(item)
        width = spare if item is ... else count
        source += width
        result += 0 if _is_position(item) else width + (item is None)
    return basic, dims, indices


def positions_of_true(mask: Tensor, shape: Ints) -> list[Tensor]:
    check_rank(mask, range(1, 9), "a mask")
    check_shape(mask, shape, "the mask")
    flat = reshape_corner(fillpad(mask), [-1])
    size = flat.shape[0]
    # Each true position goes to the next free slot, and the others to one spare slot at the end.
    slots = where(flat, cumsum(flat, 0) - 1, size)
    # The bound tells a device how much room the selection can need.
    count = _symbolic.min(sum(flat).item(), size)
    linear = scatter_(zeros(size + 1, dtype=DT_INT64), 0, slots, arange(size, dtype=DT_INT64))[:count]
    if len(shape) == 1:
        return [linear]
    strides = [_symbolic.max(product(shape[dim + 1 :]), 1) for dim in range(len(shape))]
    return [linear // stride % _symbolic.max(extent, 1) for stride, extent in zip(strides, shape)]


def _write_selected(tensor: Tensor, items: list[Any], value: Operand) -> None:
    mask = items[0]
    if len(items) == 1 and _is_mask(mask) and not (is_tensor(value) and as_tensor(value).dim > 0):
        check_shape(mask, tensor.shape[: mask.dim], "the mask")
        fill = wrap(builder().full([], operand(value), element_type(tensor.dtype), None))
        update(tensor, where(reshape_corner(mask, mask.shape + [1] * (tensor.dim - mask.dim)), fill, tensor))
        return
    basic, dims, indices = _split(tensor, items)
    if all(item is ... or is_whole(item) for item in basic):
        put(tensor, dims, indices, value)
        return
    part = window(tensor, basic)
    put(part, dims, indices, value)
    write_window(tensor, basic, part)
