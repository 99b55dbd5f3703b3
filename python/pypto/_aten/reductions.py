"""Reductions and scans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from pypto._ops import binary, core, creation, layout, reduction, unary
from pypto._ops.core import Dims, Operand, Tensor
from pypto._ops.gradients import with_gradient_of
from pypto._types import DT_INT64
from tilewright._core import Combiner

from .operands import axis_of, converted, resized, rounded
from .table import Kind, lowers

aten, prims = torch.ops.aten, torch.ops.prims


def _dims(dim: Dims) -> Dims:
    """To most of PyTorch's reductions, an empty list of dims means all of them."""
    return None if isinstance(dim, Sequence) and not dim else dim


def _reduction(function: Callable[[Tensor, Dims, bool], Tensor]) -> Callable[..., Tensor]:
    def lowering(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
        return function(converted(input, dtype), _dims(dim), keepdim)

    return lowering


lowers(Kind.REDUCTION, aten.sum.default, aten.sum.dim_IntList)(_reduction(reduction.sum))
lowers(Kind.REDUCTION, aten.prod.default, aten.prod.dim_int)(_reduction(reduction.prod))
lowers(Kind.REDUCTION, aten.mean.default, aten.mean.dim)(_reduction(reduction.mean))
lowers(Kind.REDUCTION, aten.amax.default, aten.max.default)(_reduction(reduction.amax))
lowers(Kind.REDUCTION, aten.amin.default, aten.min.default)(_reduction(reduction.amin))


def _of_listed_dims(function: Callable[[Tensor, Dims, bool], Tensor]) -> Callable[..., Tensor]:
    """For the reductions to which an empty list of dims means none."""

    def lowering(input: Tensor, dim: Dims = None, keepdim: bool = False, *, output_dtype: Any = None) -> Tensor:
        if _dims(dim) is None and dim is not None:
            return function(layout.unsqueeze(input, 0), 0, False)
        return function(input, dim, keepdim)

    return lowering


lowers(Kind.REDUCTION, aten.any.default, aten.any.dim, aten.any.dims)(_of_listed_dims(reduction.any))
lowers(Kind.REDUCTION, aten.all.default, aten.all.dim, aten.all.dims)(_of_listed_dims(reduction.all))
lowers(Kind.REDUCTION, prims.sum.default)(_of_listed_dims(reduction.sum))
lowers(Kind.REDUCTION, prims.prod.default)(_of_listed_dims(reduction.prod))
lowers(Kind.REDUCTION, prims.amax.default)(_of_listed_dims(reduction.amax))
lowers(Kind.REDUCTION, prims.amin.default)(_of_listed_dims(reduction.amin))


@lowers(Kind.REDUCTION, aten.var.correction)
def var(input: Tensor, dim: Dims = None, *, correction: Operand | None = None, keepdim: bool = False) -> Tensor:
    return reduction.var(input, _dims(dim), correction=1 if correction is None else correction, keepdim=keepdim)


@lowers(Kind.REDUCTION, prims.var.default)
def primitive_var(input: Tensor, dims: Dims, correction: Operand | None = 1, *, output_dtype: Any = None) -> Tensor:
    return var(input, dims, correction=correction)


@lowers(Kind.REDUCTION, aten.var_mean.correction)
def var_mean(
    input: Tensor, dim: Dims = None, *, correction: Operand | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return var(input, dim, correction=correction, keepdim=keepdim), reduction.mean(input, _dims(dim), keepdim)


@lowers(Kind.REDUCTION, aten.argmax.default)
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return reduction.argmax(rounded(input), dim, keepdim)


@lowers(Kind.REDUCTION, aten.argmin.default)
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return reduction.argmin(rounded(input), dim, keepdim)


def _selected(input: Tensor, dim: int, keepdim: bool, extreme: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """The element at the index gets all the gradient, whatever ties with it."""
    if input.dim == 0 or not core.is_float(input):
        return extreme, index
    axis = axis_of(input, dim)
    positions = creation.ramp(input.shape, resized([0] * input.dim, axis, 1))
    is_chosen = positions == (index if keepdim else layout.unsqueeze(index, axis))
    return with_gradient_of(extreme, reduction.sum(binary.where(is_chosen, input, 0.0), axis, keepdim)), index


@lowers(Kind.REDUCTION, aten.max.dim)
def max_along(input: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return _selected(input, dim, keepdim, reduction.amax(input, dim, keepdim), argmax(input, dim, keepdim))


@lowers(Kind.REDUCTION, aten.min.dim)
def min_along(input: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return _selected(input, dim, keepdim, reduction.amin(input, dim, keepdim), argmin(input, dim, keepdim))


@lowers(Kind.REDUCTION, aten.cumsum.default)
def cumsum(input: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    return reduction.cumsum(converted(input, dtype), dim)


@lowers(Kind.REDUCTION, aten.cumprod.default)
def cumprod(input: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    return reduction.cumprod(converted(input, dtype), dim)


def _running(combiner: Combiner, input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The extreme so far, and the last position that has it."""
    if input.dim == 0:
        return input, creation.zeros(dtype=DT_INT64)
    axis, values = axis_of(input, dim), rounded(input)
    best = core.wrap(core.builder().scan(combiner, values._value, axis))
    positions = creation.ramp(input.shape, resized([0] * input.dim, axis, 1), dtype=DT_INT64)
    records = binary.where((values == best) | unary.isnan(values), positions, 0)
    return best, core.wrap(core.builder().scan(Combiner.Max, records._value, axis))


@lowers(Kind.REDUCTION, aten.cummax.default)
def cummax(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return _running(Combiner.Max, input, dim)


@lowers(Kind.REDUCTION, aten.cummin.default)
def cummin(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return _running(Combiner.Min, input, dim)
