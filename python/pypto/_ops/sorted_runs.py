"""The two steps of Ascend's merge sort, in its format.

They give records of eight bytes, in descending order: a value, and from the fifth byte on its UINT32 index. A record
takes two elements of FP32, or four of FP16.
"""

from __future__ import annotations

from pypto._types import DT_FP16, DT_FP32, DT_INT32, DT_UINT16, DT_UINT32, bytes_of
from tilewright._core import ErrorKind

from .casting import cast, reinterpret
from .core import Int, Tensor, as_tensor, check_rank, check_shape, constant, fail, integer, is_tensor, require
from .creation import arange, zeros
from .gradients import with_backward
from .indexing import gather, scatter_
from .layout import fillpad, reshape_corner, stack
from .reduction import argsort
from .windows import view

_RUN = 32
_RECORD_BYTES = 8


def _record_length(input: Tensor, name: str) -> int:
    check_rank(input, range(1, 7), f"the input of {name}")
    if input.dtype not in (DT_FP32, DT_FP16):
        fail(ErrorKind.Type, f"{name} takes DT_FP32 or DT_FP16, not {input.dtype.name}")
    return _RECORD_BYTES // bytes_of(input.dtype)


def _order_in_runs(values: Tensor, length: int) -> Tensor:
    """The positions that sort each run of the last dim. The last valid run may be short."""
    *outer, count = values.shape
    *valid_outer, valid_count = values.valid_shape
    runs, origin = (count + length - 1) // length, [0] * values.dim
    # The sort is stable, so the padding stays behind even a real -inf.
    whole = fillpad(view(values, [*outer, runs * length], origin), value="-inf")
    order = argsort(reshape_corner(whole, [*outer, runs, length]), -1) + arange(runs)[:, None] * length
    return view(reshape_corner(order, [*outer, runs * length]), values.shape, origin, [*valid_outer, valid_count])


def _records(words: Tensor, indices: Tensor, order: Tensor, values: Tensor) -> Tensor:
    """`words` has the bits of the values."""

    def backward(grad: Tensor) -> Tensor:
        length = _RECORD_BYTES // bytes_of(values.dtype)
        of_values = grad[..., 0 : order.shape[-1] * length : length]
        return scatter_(zeros(values.shape, dtype=DT_FP32), -1, order, cast(of_values, DT_FP32))

    pairs = stack([gather(words, -1, order), gather(indices, -1, order)], -1)
    records = reinterpret(reshape_corner(pairs, [*order.shape[:-1], 2 * order.shape[-1]]), values.dtype)
    return with_backward(records, values, backward)


def sort32(input: Tensor, index: Tensor | Int | None = None) -> Tensor:
    """Sorts each run of 32 along the last dim, largest first, into records of a value and its index.

    `index` has each element's index, or is that of a row's first element, by default 0. Equal values keep their order.
    """
    is_wide = _record_length(as_tensor(input), "sort32") == 2
    if is_tensor(index) and index.dim > 0:
        check_shape(index, input.shape, "the index of sort32")
        indices = index
    else:
        indices = zeros(input.shape, dtype=DT_INT32) + arange(input.shape[-1]) + integer(0 if index is None else index)
    values = cast(input, input.dtype)
    words = reinterpret(values, DT_UINT32) if is_wide else cast(reinterpret(values, DT_UINT16), DT_UINT32)
    return _records(words, cast(indices, DT_UINT32), _order_in_runs(values, _RUN), values)


def mrgsort(input: Tensor, mergesize: int) -> Tensor:
    """Merges each four neighbouring sorted runs of `mergesize` records, along the last dim, into one."""
    length = _record_length(as_tensor(input), "mrgsort")
    size = constant(mergesize, "mergesize")
    if size <= 0:
        fail(ErrorKind.Value, f"mergesize must be positive, not {size}")
    text = f"a record has {length} elements, but the last dim has {{}}"
    require(input.shape[-1] % length == 0, ErrorKind.Shape, text, input.shape[-1])
    words = reinterpret(input, DT_UINT32)
    count = words.shape[-1] // 2
    indices = words[..., 1 : 2 * count + 1 : 2]
    values = view(input[..., 0 : count * length : length], valid_shape=indices.valid_shape)
    return _records(words[..., 0 : 2 * count : 2], indices, _order_in_runs(values, 4 * size), values)
