"""Operators that a kernel records in its own way, and not as a compiled graph would."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from pypto import _symbolic
from pypto._ops import binary, core, creation, indexing, layout, matrix, reduction, subscripts
from pypto._ops.core import Int, Ints, Tensor
from pypto._types import DT_BOOL, DT_DOUBLE, DT_FP32, DT_INT64, DT_UINT8
from tilewright._core import ErrorKind

from . import guards

aten = torch.ops.aten

_Function = TypeVar("_Function", bound=Callable[..., Any])

SHORTCUTS: dict[Any, Callable[..., Any]] = {}
"""Each takes what a lowering takes, and checks it itself. It may decline with `NotImplemented`."""


def _records(*overloads: Any) -> Callable[[_Function], _Function]:
    def enter(function: _Function) -> _Function:
        SHORTCUTS.update(dict.fromkeys(overloads, function))
        return function

    return enter


# PyTorch would flatten the batch dims, which hides them from the compiler and opens gaps in a valid shape.


def _check_same_dtype(first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise RuntimeError(f"a matmul needs one dtype, but got {first.dtype.name} and {other.dtype.name}")


@_records(aten.matmul.default)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    _check_same_dtype(input, other)
    return core.relabel(matrix.matmul(input, other), input.dtype)


@_records(aten.linear.default)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    _check_same_dtype(input, weight, bias)
    core.check_rank(weight, range(1, 3), "the weight of linear")
    product = matrix.matmul(input, weight, b_trans=weight.dim == 2)
    return core.relabel(product if bias is None else product + layout.expand_clone(bias, product.shape), input.dtype)


# Sizes that decide a rank.


@_records(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Any:
    dims = range(input.dim) if dim is None else [dim] if isinstance(dim, int) else dim
    for size in [input.shape[each] for each in dims if -input.dim <= each < input.dim]:
        if not isinstance(size, int):
            guards.enforce(guards.Test(size != 1, True, text="{} != 1", values=(size,)))
    return NotImplemented


# Numbers and sizes that depend on data, at which a compiled graph would end.

_records(aten._local_scalar_dense.default, aten.item.default)(lambda input: input.item())
_records(aten.is_nonzero.default)(lambda input: input._truth())


@_records(aten._assert_async.default, aten._assert_async.msg)
def assert_async(condition: Tensor, assert_msg: str = "an assertion failed") -> None:
    binary.check(condition != 0, assert_msg)


def _positions(mask: Tensor) -> list[Tensor]:
    return subscripts.positions_of_true(core.relabel(mask, DT_BOOL), mask.shape)


@_records(aten.nonzero.default)
def nonzero(input: Tensor) -> Tensor:
    if input.dim == 0:
        return creation.zeros(input._truth(), 0, dtype=DT_INT64)
    return layout.stack(_positions(input), 1)


@_records(aten.masked_select.default)
def masked_select(input: Tensor, mask: Tensor) -> Any:
    if mask.dtype is not DT_BOOL:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    both = binary.where(mask, input, input)
    return layout.reshape(both, [-1])[layout.reshape(layout.expand_clone(mask, both.shape), [-1])]


@_records(aten.index.Tensor)
def index(input: Tensor, indices: Sequence[Tensor | None]) -> Any:
    if not any(each is not None and each.dtype is DT_BOOL for each in indices):
        return NotImplemented
    return input[tuple(slice(None) if each is None else each for each in indices)]


def _count_past(largest: Tensor) -> Int:
    return core.integer(_symbolic.max(core.relabel(largest, DT_INT64).item() + 1, 0))


@_records(aten.bincount.default)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: Int = 0) -> Tensor:
    if input.dim != 1 or core.is_float(input) or input.dtype is DT_BOOL:
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs")
    core.require(minlength >= 0, ErrorKind.Value, "minlength should be >= 0")
    dtype = DT_INT64 if weights is None else DT_FP32 if weights.dtype is DT_FP32 else DT_DOUBLE
    largest = reduction.amax(core.relabel(input, DT_INT64) if input.dtype is DT_UINT8 else input)
    counts = creation.zeros(_symbolic.max(_count_past(largest), minlength), dtype=dtype)
    if weights is not None:
        core.check_shape(weights, input.shape, "the weights of bincount")
    indexing.put(counts, [0], [input], 1 if weights is None else core.relabel(weights, dtype), accumulate=True)
    return counts


@_records(aten.one_hot.default)
def one_hot(input: Tensor, num_classes: Int = -1) -> Tensor:
    return creation.one_hot(
        input, _count_past(reduction.amax(input)) if core.is_constant(num_classes, -1) else num_classes
    )


@_records(aten.repeat_interleave.Tensor)
def repeat_interleave(repeats: Tensor, *, output_size: Int | None = None) -> Tensor:
    core.check_rank(repeats, range(1, 2), "the counts of repeat_interleave")
    binary.check(repeats >= 0, "repeats can not be negative")
    total = reduction.sum(repeats).item()
    size = _symbolic.max(total, 0) if output_size is None else output_size
    core.require(size == total, ErrorKind.Shape, "output_size is {}, but the repeats add up to {}", size, total)
    steps = creation.zeros(size + 1, dtype=DT_INT64)
    indexing.put(steps, [0], [reduction.cumsum(repeats, 0)], 1, accumulate=True)
    return core.relabel(reduction.cumsum(steps[:size], 0), repeats.dtype)


@_records(aten.reshape.default)
def reshape(input: Tensor, shape: Ints) -> Tensor:
    """PyTorch would first work out whether it can be a view, by testing sizes."""
    return layout.reshape(input, shape)
