"""Tensors made from numbers. An empty one holds zeros."""

from __future__ import annotations

from typing import Any

import torch

from pypto._ops import creation
from pypto._ops.core import Int, Ints, Operand, Tensor
from pypto._ops.layout import expand_clone
from pypto._types import FLOATS, DataType

from . import dtypes
from .operands import converted, result_type, scalar
from .table import Kind, NotLowered, lowers

aten, prims = torch.ops.aten, torch.ops.prims


def _chosen(dtype: torch.dtype | None, otherwise: DataType) -> DataType:
    return otherwise if dtype is None else dtypes.from_torch(dtype)


def _filled(size: Ints, value: Operand, dtype: DataType) -> Tensor:
    return expand_clone(scalar(value, dtype), size)


@lowers(Kind.VIEW, aten.full.default)
def full(size: Ints, fill_value: Operand, *, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    return _filled(size, fill_value, _chosen(dtype, result_type(fill_value)))


@lowers(Kind.VIEW, aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor, prims.fill.default)
def full_like(input: Tensor, fill_value: Operand, *, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    return _filled(input.shape, fill_value, _chosen(dtype, input.dtype))


@lowers(Kind.VIEW, aten.empty_like.default, aten.zeros_like.default, aten.zero.default)
def zeros_like(input: Tensor, **options: Any) -> Tensor:
    return full_like(input, 0, **options)


@lowers(Kind.VIEW, aten.ones_like.default)
def ones_like(input: Tensor, **options: Any) -> Tensor:
    return full_like(input, 1, **options)


@lowers(Kind.VIEW, aten.scalar_tensor.default, prims.scalar_tensor.default)
def scalar_tensor(value: Operand, *, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    return scalar(value, _chosen(dtype, dtypes.default_float()))


@lowers(Kind.VIEW, aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)
@lowers(Kind.VIEW, aten._efficientzerotensor.default, prims.empty_strided.default, prims.empty_permuted.default)
def empty(size: Ints, *order: Ints, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    return _filled(size, 0, _chosen(dtype, dtypes.default_float()))


@lowers(Kind.VIEW, aten.arange.start_step, aten.arange.start)
def arange(start: Any, end: Any, step: Any = 1, *, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    wanted = _chosen(dtype, result_type(start, end, step))
    if wanted not in FLOATS and any(isinstance(each, float) and not each.is_integer() for each in (start, step)):
        raise NotLowered("PyTorch's releases disagree on a range of integers with a fractional start or step")
    return creation.arange(start, end, step, dtype=wanted)


@lowers(Kind.VIEW, aten.arange.default)
def arange_to(end: Any, **options: Any) -> Tensor:
    return arange(0, end, **options)


@lowers(Kind.VIEW, prims.iota.default)
def iota(length: Int, *, start: Int, step: Int, dtype: torch.dtype, **placement: Any) -> Tensor:
    return converted(creation.ramp([length], [step], start, DataType.DT_INT64), dtype)
