"""Sorting, and what follows from it. Every sort is stable."""

from __future__ import annotations

import functools
from typing import Any

import torch

from pypto._ops import binary, core, creation, indexing, layout, reduction, unary
from pypto._ops.core import Int, Operand, Tensor
from pypto._ops.gradients import with_gradient_of
from pypto._types import DT_INT32, DT_INT64
from tilewright._core import ErrorKind

from .operands import axis_of, converted, resized, result_type, rounded, scalar, with_a_dim
from .table import Kind, NotLowered, lowers

aten = torch.ops.aten

_MOST_BITS = 57
"""Of a size, as a tensor has at most 2^56 elements."""


@lowers(Kind.REDUCTION, aten.sort.default, aten.sort.stable)
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Tensor, Tensor]:
    return reduction.sort(rounded(input), dim, descending)


@lowers(Kind.REDUCTION, aten.topk.default)
def topk(input: Tensor, k: Int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    return reduction.topk(rounded(input), k if input.dim else 1, dim, largest)


def _at(ordered: reduction.Sorted, dim: int, position: Tensor, keepdim: bool) -> tuple[Tensor, Tensor]:
    values, indices = (indexing.gather(each, dim, position) for each in ordered)
    return (values, indices) if keepdim else (layout.squeeze(values, dim), layout.squeeze(indices, dim))


@lowers(Kind.REDUCTION, aten.kthvalue.default)
def kthvalue(input: Tensor, k: Int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, axis = with_a_dim(rounded(input)), axis_of(input, dim)
    core.require(k >= 1, ErrorKind.Value, "k is {}, but must be at least 1", k)
    position = creation.full(resized(values.shape, axis, 1), k - 1, DT_INT32)
    return _at(reduction.topk(values, k, axis, largest=False), axis, position, keepdim and input.dim > 0)


def _median(input: Tensor, dim: int, keepdim: bool, *, ignores_nan: bool) -> tuple[Tensor, Tensor]:
    values, axis = with_a_dim(rounded(input)), axis_of(input, dim)
    # NaNs sort last, so the count of the numbers is the position of the first.
    numbers = reduction.sum(~unary.isnan(values), axis, keepdim=True)
    middle = binary.maximum(numbers - 1, 0) // 2
    position = middle if ignores_nan else binary.where(numbers < values.shape[axis], numbers, middle)
    return _at(reduction.sort(values, axis), axis, position, keepdim and input.dim > 0)


def _lower_median(of_all: Any, along_a_dim: Any, *, ignores_nan: bool) -> None:
    @lowers(Kind.REDUCTION, along_a_dim)
    def along(input: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        return _median(input, dim, keepdim, ignores_nan=ignores_nan)

    @lowers(Kind.REDUCTION, of_all)
    def overall(input: Tensor) -> Tensor:
        count = core.product(input.shape)
        if core.is_constant(count, 0):
            raise NotLowered("an empty tensor has no median")
        median = along(layout.reshape(input, [count]), 0)[0]
        if not core.is_float(input):
            return median
        # The elements that equal it share its gradient.
        ties = (rounded(input) == median) | (unary.isnan(input) & unary.isnan(median))
        return with_gradient_of(median, reduction.sum(binary.where(ties, input, 0.0)) / reduction.sum(ties))


_lower_median(aten.median.default, aten.median.dim, ignores_nan=False)
_lower_median(aten.nanmedian.default, aten.nanmedian.dim, ignores_nan=True)


@lowers(Kind.REDUCTION, aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """A binary search, with a step for each bit of the answer."""
    count, dtype = sorted_sequence.shape[-1], result_type(sorted_sequence, input)
    if sorter is not None:
        sorted_sequence = indexing.gather(sorted_sequence, -1, sorter)
    sequence, wanted = rounded(converted(sorted_sequence, dtype)), rounded(scalar(input, dtype))

    def advanced(found: Tensor, bit: Int) -> Tensor:
        further = binary.minimum(found + (1 << bit), count)
        read = indexing.index_select if sequence.dim == 1 else indexing.gather
        bound = read(sequence, -1, further - 1)
        # As in PyTorch, a comparison with NaN sends the search to the right.
        return binary.where(bound > wanted if right or side == "right" else bound >= wanted, found, further)

    found = creation.zeros(wanted.shape, dtype=DT_INT64)
    if isinstance(count, int):
        return functools.reduce(advanced, reversed(range(count.bit_length())), found)
    bits = sum(count >= 1 << bit for bit in range(_MOST_BITS))
    with core.repeated(bits) as step:
        core.update(found, advanced(found, bits - 1 - step))
    return found


@lowers(Kind.REDUCTION, aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, input, right=right)
