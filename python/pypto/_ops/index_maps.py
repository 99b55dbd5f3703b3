"""Views whose index maps are formulas of the position, and the order of a tensor's dims in memory."""

from __future__ import annotations

from collections.abc import Sequence

from pypto._types import DT_INT32, DT_INT64, DataType, storage_dtype
from tilewright._core import ErrorKind, Sym

from .binary import where
from .core import Ints, Operand, Tensor, builder, product, require, sym, syms, wrap
from .creation import full
from .layout import permute


def axes(count: int) -> list[Sym]:
    """The position along each dim of a result, from which formulas are made."""
    return [Sym.axis(number) for number in range(count)]


def digits(position: Sym, sizes: Ints) -> list[Sym]:
    """The index of the element at that row-major position."""
    quotients = [position // sym(product(sizes[dim + 1 :])) for dim in range(len(sizes))]
    return quotients[:1] + [low - high * sym(size) for high, low, size in zip(quotients, quotients[1:], sizes[1:])]


def row_major(index: Sequence[Sym], sizes: Ints) -> Sym:
    """The inverse of `digits`."""
    position = Sym(0)
    for digit, size in zip(index, sizes, strict=True):
        position = position * sym(size) + digit
    return position


def tabulate(shape: Ints, formula: Sym, dtype: DataType = DT_INT64) -> Tensor:
    return wrap(builder().tabulate(syms(shape), formula, storage_dtype(dtype)))


def reindex(input: Tensor, shape: Ints, index: Sequence[Sym]) -> Tensor:
    """A view with `input[index]` at each position. Nothing checks that the index stays inside the input."""
    return wrap(builder().reindex(input._value, syms(shape), index))


def reindex_or_fill(
    input: Tensor,
    shape: Ints,
    index: Sequence[Sym],
    unsure: Sequence[int],
    fill: Operand,
    present: Sym | None = None,
) -> Tensor:
    """As `reindex`, but along the `unsure` dims the index may leave the input. It then gives `fill`, as it does where
    `present` is 0."""
    inside, nearest = Sym(1) if present is None else present, list(index)
    for dim in unsure:
        size = input.shape[dim]
        require((size > 0) | (product(shape) == 0), ErrorKind.Shape, f"dim {dim} of the input cannot be empty")
        inside = inside * index[dim].is_between(Sym(0), sym(size - 1))
        nearest[dim] = index[dim].clamp(Sym(0), sym(size - 1))
    view = reindex(input, shape, nearest)
    if inside.constant == 1:
        return view
    return where(tabulate(shape, inside, DT_INT32) != 0, view, full([], fill, input.dtype))


def memory_order(input: Tensor) -> list[int]:
    """The dims along which the tensor varies, the innermost in memory last. It guides speed, and never meaning."""
    return builder().memory_order(input._value)


def is_channels_last(input: Tensor) -> bool:
    """Whether neighbours in memory differ in dim 1."""
    return memory_order(input)[-1:] == [1]


def channels_to_last(input: Tensor) -> Tensor:
    return permute(input, [0, *range(2, input.dim), 1])


def channels_to_first(input: Tensor) -> Tensor:
    return permute(input, [0, input.dim - 1, *range(1, input.dim - 1)])
