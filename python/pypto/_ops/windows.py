"""Reading and writing rectangular parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from pypto._types import (
    DataType,
)
from tilewright._core import Combiner, ErrorKind, Subscript, SubscriptKind

from .casting import reinterpret
from .core import (
    Ints,
    Tensor,
    as_tensor,
    builder,
    fail,
    optional_syms,
    sym,
    syms,
    value_of,
    wrap,
)


def view(
    input: Tensor,
    shape: Ints | DataType | None = None,
    offsets: Ints | None = None,
    valid_shape: Ints | None = None,
    *,
    dtype: DataType | None = None,
    view_shape: Ints | None = None,
    offset: Ints | None = None,
) -> Tensor:
    """A snapshot of the window with this shape at these offsets. It is not PyTorch's `view`: that is `reshape`.

    The window may overhang the input, and is then valid only as far as the input is, and no further than
    `valid_shape`. With `dtype`, its bytes are read as that dtype. `view_shape` and `offset` are other spellings.
    """
    if isinstance(shape, DataType):
        shape, dtype = None, shape
    shape = view_shape if shape is None else shape
    offsets = offset if offsets is None else offsets
    if shape is None and offsets is None and valid_shape is None and dtype is not None:
        return reinterpret(input, dtype)
    if isinstance(shape, int) or (shape is not None and offsets is None):
        fail(ErrorKind.Type, "view takes a window's shape and its offsets; to change a shape, use reshape")
    sizes = as_tensor(input).shape if shape is None else shape
    starts = [0] * as_tensor(input).dim if offsets is None else offsets
    window = wrap(builder().view(value_of(input), syms(sizes), syms(starts), optional_syms(valid_shape)))
    return window if dtype is None else reinterpret(window, dtype)


@overload
def assemble(input: Tensor, offsets: Ints, out: Tensor, parallel: bool = False) -> None: ...
@overload
def assemble(inputs: Sequence[tuple[Tensor, Ints]], out: Tensor, parallel: bool = False) -> None: ...
def assemble(  # type: ignore[misc]
    input: Any = None, offsets: Any = None, out: Any = None, parallel: bool = False, *, inputs: Any = None
) -> None:
    """Stores the valid part of `input` into `out` at `offsets`, as far as `out` reaches.

    The second form stores each `(tensor, offsets)` pair of a list in turn. `parallel` is a hint.
    """
    pairs = [(input, offsets)]
    if inputs is not None or isinstance(input, (list, tuple)):
        pairs, out = input if inputs is None else inputs, out if offsets is None else offsets
    if not isinstance(pairs, (list, tuple)) or any(not isinstance(p, (list, tuple)) or len(p) != 2 for p in pairs):
        fail(ErrorKind.Type, "assemble takes a tensor and its offsets, or a list of (tensor, offsets) pairs")
    for source, starts in pairs:
        builder().assemble(value_of(source), syms(starts), value_of(out), Combiner.Replace)


def atomic_add(src: Tensor, offsets: Ints, dst: Tensor) -> None:
    """Adds the valid part of `src` into `dst` at `offsets`, as far as `dst` reaches."""
    builder().assemble(value_of(src), syms(offsets), value_of(dst), Combiner.Sum)


def subscripts(items: Sequence[Any]) -> list[Subscript]:
    return [_subscript(item) for item in items]


def _subscript(item: Any) -> Subscript:
    if item is None or item is ...:
        return Subscript(SubscriptKind.NewDim if item is None else SubscriptKind.Rest, None, None, sym(1))
    if isinstance(item, slice):
        start, stop = (None if bound is None else sym(bound) for bound in (item.start, item.stop))
        return Subscript(SubscriptKind.Slice, start, stop, sym(1 if item.step is None else item.step))
    return Subscript(SubscriptKind.Position, sym(item), None, sym(1))
