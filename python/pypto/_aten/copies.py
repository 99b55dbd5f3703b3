"""Operators that copy elements to new places: conversions, concatenation, padding, and writes through a view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pypto import _symbolic
from pypto._ops import core, creation, layout
from pypto._ops.core import Int, Ints, Operand, Tensor, is_constant
from pypto._ops.index_maps import channels_to_first, channels_to_last, is_channels_last
from pypto._ops.subscripts import window, write_window
from pypto._ops.unary import clone

from .operands import along, axis_of, clamped, converted, from_front, is_empty, scalar, slice_bounds
from .table import Kind, lowers
from .views import diagonal_span, moved_back, moved_last

aten, prims = torch.ops.aten, torch.ops.prims

lowers(Kind.POINTWISE, prims.convert_element_type.default)(converted)


@lowers(Kind.POINTWISE, aten._to_copy.default)
def to_copy(input: Tensor, *, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    return converted(input, dtype)


@lowers(Kind.POINTWISE, aten.copy.default)
def copy(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    return layout.expand_clone(scalar(src, input.dtype), input.shape)


@lowers(Kind.POINTWISE, aten.cat.default, prims.cat.default)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = core.promoted(*tensors)
    # PyTorch skips a tensor of shape [0], whatever the others' rank.
    parts = [each for each in tensors if not (each.dim == 1 and is_constant(each.shape[0], 0))] or [tensors[0]]
    if len(parts) > 1:
        parts = [each for each in parts if not is_constant(each.shape[dim], 0)] or parts[:1]
    parts = [converted(each, dtype) for each in parts]
    if len(parts) > 1 and parts[0].dim > 2 and all(map(is_channels_last, parts)):
        axis = [0, parts[0].dim - 1, *range(1, parts[0].dim - 1)][dim]
        return channels_to_first(layout.concat([channels_to_last(each) for each in parts], axis))
    return layout.concat(parts, dim) if len(parts) > 1 else parts[0]


@lowers(Kind.POINTWISE, aten.roll.default)
def roll(input: Tensor, shifts: Ints, dims: Sequence[int] = ()) -> Tensor:
    """Two slices change places. PyTorch's decomposition is a gather, which is slower."""
    if is_empty(input):
        return input
    if not dims:
        return layout.reshape(roll(layout.reshape(input, [core.product(input.shape)]), shifts, [0]), input.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        axis = axis_of(input, dim)
        size = input.shape[axis]
        cut = clamped(-shift % _symbolic.max(size, 1), 0, size)
        input = cat([window(input, along(axis, part)) for part in (slice(cut, size), slice(0, cut))], axis)
    return input


def _cropped(input: Tensor, pad: Ints) -> tuple[Tensor, list[Int]]:
    """The input less what negative amounts take away, and the amounts that are left to add."""
    kept = [
        slice(_symbolic.max(-before, 0), size - _symbolic.max(-after, 0))
        for before, after, size in zip(pad[::2], pad[1::2], input.shape[::-1])
    ]
    is_whole = all(isinstance(each, int) and each >= 0 for each in pad)
    return input if is_whole else window(input, [..., *kept[::-1]]), [_symbolic.max(each, 0) for each in pad]


@lowers(Kind.POINTWISE, aten.constant_pad_nd.default)
def constant_pad_nd(input: Tensor, pad: Ints, value: Operand = 0) -> Tensor:
    kept, amounts = _cropped(input, pad)
    if 0 < len(pad) <= 2 * (input.dim - 2) and is_channels_last(input):
        return channels_to_first(layout.pad(channels_to_last(kept), [0, 0, *amounts], value=scalar(value, input.dtype)))
    return layout.pad(kept, amounts, value=scalar(value, input.dtype))


def _padded_from_itself(input: Tensor, pad: Ints, mode: str) -> Tensor:
    return _cropped(layout.pad(input, [_symbolic.max(each, 0) for each in pad], mode), pad)[0]


@lowers(Kind.VIEW, aten.reflection_pad1d.default, aten.reflection_pad2d.default, aten.reflection_pad3d.default)
def reflection_pad(input: Tensor, padding: Ints) -> Tensor:
    return _padded_from_itself(input, padding, "reflect")


@lowers(Kind.VIEW, aten.replication_pad1d.default, aten.replication_pad2d.default, aten.replication_pad3d.default)
def replication_pad(input: Tensor, padding: Ints) -> Tensor:
    return _padded_from_itself(input, padding, "replicate")


def _overwritten(input: Tensor, items: Sequence[Any], src: Tensor) -> Tensor:
    result = clone(input)
    write_window(result, items, converted(src, input.dtype))
    return result


@lowers(Kind.POINTWISE, aten.slice_scatter.default)
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: Int | None = None, end: Int | None = None, step: Int = 1
) -> Tensor:
    axis = axis_of(input, dim)
    return _overwritten(input, along(axis, slice_bounds(input.shape[axis], start, end, step)), src)


@lowers(Kind.POINTWISE, aten.select_scatter.default)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: Int) -> Tensor:
    axis = axis_of(input, dim)
    return _overwritten(input, along(axis, from_front(index, input.shape[axis])), src)


@lowers(Kind.POINTWISE, aten.diagonal_scatter.default)
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    axes = axis_of(input, dim1), axis_of(input, dim2)
    matrices = moved_last(input, *axes)
    *batch, rows, columns = matrices.shape
    span = diagonal_span(rows, columns, core.constant(offset, "offset"))
    flat = _overwritten(layout.reshape(matrices, [*batch, rows * columns]), [..., span], src)
    return moved_back(layout.reshape(flat, matrices.shape), *axes)


lowers(Kind.POINTWISE, aten.tril.default)(creation.tril)
lowers(Kind.POINTWISE, aten.triu.default)(creation.triu)
