"""PyTorch's rules for operands: promotion, numbers, and dims and positions that count from the end."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from pypto import _symbolic
from pypto._ops import core
from pypto._ops.casting import cast
from pypto._ops.core import Int, Operand, Tensor, is_tensor, relabel
from pypto._ops.creation import full
from pypto._ops.layout import reshape
from pypto._types import DT_BOOL, DT_INT64, FLOATS, DataType, bytes_of

from . import dtypes
from .table import NotLowered


def result_type(*operands: Operand) -> DataType:
    """As `torch.result_type`, where a number of a higher kind than every tensor brings its default dtype."""
    dtype = core.promoted(*operands)
    tensors = [each.dtype for each in operands if is_tensor(each)]
    if dtype in FLOATS:
        return dtype if any(each in FLOATS for each in tensors) else dtypes.default_float()
    return dtype if dtype is DT_BOOL or any(each is not DT_BOOL for each in tensors) else DT_INT64


def _labelled(operands: Sequence[Operand], dtype: DataType) -> list[Any]:
    if not any(map(is_tensor, operands)):
        return [full([], operands[0], dtype), *operands[1:]]
    return [relabel(each, dtype) if is_tensor(each) else each for each in operands]


def promoted(*operands: Operand) -> list[Any]:
    """The tensors in the operands' common dtype, and the numbers as they are."""
    return _labelled(operands, result_type(*operands))


def promoted_to_float(*operands: Operand) -> list[Any]:
    """As `promoted`, for a function of real numbers."""
    dtype = result_type(*operands)
    return _labelled(operands, dtype if dtype in FLOATS else dtypes.default_float())


def real(input: Tensor) -> Tensor:
    return input if core.is_float(input) else relabel(input, dtypes.default_float())


def rounded(input: Any) -> Any:
    """What eager would have stored. A comparison or a step would magnify the FP32 digits of a narrow float."""
    is_narrow = is_tensor(input) and core.is_float(input) and bytes_of(input.dtype) < 4
    return cast(input, input.dtype) if is_narrow else input


def converted(input: Tensor, dtype: DataType | torch.dtype | None) -> Tensor:
    """As `input.to(dtype)`."""
    wanted = dtypes.from_torch(dtype) if isinstance(dtype, torch.dtype) else dtype
    if wanted is None or wanted is input.dtype:
        return input
    return cast(input if wanted in FLOATS else rounded(input), wanted)


def scalar(value: Operand, dtype: DataType) -> Tensor:
    """A number as a tensor of rank 0. As in PyTorch, a negative one wraps to an unsigned dtype, and no other does."""
    if is_tensor(value):
        return converted(value, dtype)
    if isinstance(value, int | float) and dtype is not DT_BOOL:
        kind = dtypes.to_torch(dtype)
        top = torch.finfo(kind).max if dtype in FLOATS else torch.iinfo(kind).max
        if math.isfinite(value) and (value > top or value < -top - kind.is_signed):
            raise NotLowered(f"{value} cannot be converted to {kind} without overflow")
        if isinstance(value, int) and not kind.is_signed:
            value %= top + 1
    return full([], value, dtype)


def axis_of(input: Tensor, dim: int) -> int:
    """`dim` counted from the front. A tensor of rank 0 has the dims 0 and -1."""
    return core.builder().normalize_dim(core.constant(dim, "dim"), max(input.dim, 1))


def is_empty(input: Tensor) -> bool:
    """Whether it is sure to have no elements."""
    return any(core.is_constant(size, 0) for size in input.shape)


def with_a_dim(input: Tensor) -> Tensor:
    return input if input.dim else reshape(input, [1])


def resized(shape: Sequence[Int], axis: int, size: Int) -> list[Int]:
    return [size if each == axis else old for each, old in enumerate(shape)]


def from_front(position: Int, size: Int) -> Int:
    """A position that counts from the end if it is negative, which may be known only at run time."""
    return core.integer(position + (position < 0) * size)


def clamped(value: Int, low: Int, high: Int) -> Int:
    return core.integer(_symbolic.min(_symbolic.max(value, low), high))


def slice_bounds(size: Int, start: Int | None, end: Int | None, step: Int = 1) -> slice:
    """The bounds of a slice, inside the dim."""
    first = 0 if start is None else clamped(from_front(start, size), 0, size)
    if end is None or (isinstance(end, int) and end >= 2**62):
        return slice(first, size, step)
    return slice(first, clamped(from_front(end, size), 0, size), step)


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The subscript with `item` at that axis."""
    return (*[slice(None)] * axis, item)
