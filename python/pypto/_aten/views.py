"""Operators that only rearrange elements. Here they are values, and strides are the caller's business."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pypto import _symbolic
from pypto._ops import casting, core, gradients, layout
from pypto._ops.core import Int, Ints, Tensor, product
from pypto._ops.subscripts import window

from . import dtypes
from .operands import along, axis_of, from_front, rounded, slice_bounds, with_a_dim
from .table import Kind, lowers

aten, prims = torch.ops.aten, torch.ops.prims

lowers(Kind.VIEW, aten.view.default, aten._unsafe_view.default, prims.reshape.default)(layout.reshape)
lowers(Kind.VIEW, aten.permute.default, prims.transpose.default)(layout.permute)
lowers(Kind.VIEW, aten.detach.default)(gradients.detach)
lowers(Kind.VIEW, aten.unsqueeze.default)(layout.unsqueeze)
lowers(Kind.VIEW, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, prims.squeeze.default)(layout.squeeze)


@lowers(Kind.VIEW, aten.alias.default, aten.clone.default, prims.clone.default)
@lowers(Kind.VIEW, aten.lift_fresh.default, aten.lift_fresh_copy.default, prims.view_of.default)
def identity(input: Tensor, *, memory_format: Any = None) -> Tensor:
    return input


@lowers(Kind.VIEW, aten.view.dtype)
def view_as_dtype(input: Tensor, dtype: torch.dtype) -> Tensor:
    return casting.reinterpret(rounded(input), dtypes.from_torch(dtype))


@lowers(Kind.VIEW, aten.transpose.int)
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    return layout.transpose(input, dim0, dim1) if input.dim else input


@lowers(Kind.VIEW, aten.t.default)
def t(input: Tensor) -> Tensor:
    return transpose(input, 0, -1)


@lowers(Kind.VIEW, aten.expand.default)
def expand(input: Tensor, size: Ints, *, implicit: bool = False) -> Tensor:
    return layout.expand_clone(input, size)


@lowers(Kind.VIEW, prims.broadcast_in_dim.default)
def broadcast_in_dim(input: Tensor, shape: Ints, broadcast_dimensions: Sequence[int]) -> Tensor:
    sizes = dict(zip(broadcast_dimensions, input.shape))
    return layout.expand_clone(layout.reshape(input, [sizes.get(axis, 1) for axis in range(len(shape))]), shape)


@lowers(Kind.VIEW, prims.split_dim.default)
def split_dim(input: Tensor, dim: int, outer_length: Int) -> Tensor:
    shape = input.shape
    return layout.reshape(input, [*shape[:dim], outer_length, shape[dim] // outer_length, *shape[dim + 1 :]])


@lowers(Kind.VIEW, prims.collapse.default, prims.collapse_view.default)
def collapse(input: Tensor, start: int, end: int) -> Tensor:
    shape = input.shape
    return layout.reshape(input, [*shape[:start], product(shape[start : end + 1]), *shape[end + 1 :]])


@lowers(Kind.VIEW, aten.slice.Tensor, aten.slice_copy.Tensor)
def slice_of(input: Tensor, dim: int = 0, start: Int | None = None, end: Int | None = None, step: Int = 1) -> Tensor:
    axis = axis_of(input, dim)
    return window(input, along(axis, slice_bounds(input.shape[axis], start, end, step)))


@lowers(Kind.VIEW, aten.select.int, aten.select_copy.int)
def select(input: Tensor, dim: int, index: Int) -> Tensor:
    axis = axis_of(input, dim)
    return window(input, along(axis, from_front(index, input.shape[axis])))


@lowers(Kind.VIEW, aten.split_with_sizes.default)
def split_with_sizes(input: Tensor, split_sizes: Ints, dim: int = 0) -> list[Tensor]:
    axis = axis_of(input, dim)
    starts = [sum(split_sizes[:part]) for part in range(len(split_sizes))]
    return [window(input, along(axis, slice(start, start + size))) for start, size in zip(starts, split_sizes)]


@lowers(Kind.VIEW, aten.flip.default, prims.rev.default)
def flip(input: Tensor, dims: Sequence[int]) -> Tensor:
    return layout.flip(input, dims) if input.dim else input


def moved_last(input: Tensor, *axes: int) -> Tensor:
    return layout.permute(input, [*(each for each in range(input.dim) if each not in axes), *axes])


def moved_back(input: Tensor, *axes: int) -> Tensor:
    """The inverse of `moved_last`."""
    order = [*(each for each in range(input.dim) if each not in axes), *axes]
    return layout.permute(input, [order.index(each) for each in range(input.dim)])


def diagonal_span(rows: Int, columns: Int, offset: int) -> slice:
    """Where a diagonal lies in the flattened matrix."""
    count = _symbolic.max(_symbolic.min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start = offset if offset >= 0 else -offset * columns
    return slice(start, start + count * (columns + 1), columns + 1)


@lowers(Kind.VIEW, aten.diagonal.default)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = moved_last(input, axis_of(input, dim1), axis_of(input, dim2))
    *batch, rows, columns = matrices.shape
    flat = layout.reshape(matrices, [*batch, rows * columns])
    return window(flat, [..., diagonal_span(rows, columns, core.constant(offset, "offset"))])


@lowers(Kind.VIEW, aten.unfold.default)
def unfold(input: Tensor, dimension: int, size: Int, step: Int) -> Tensor:
    axis = axis_of(input, dimension)
    if input.dim == 0:
        return window(with_a_dim(input), [slice(0, size)])
    if core.is_constant(size, 0):
        count = input.shape[axis] // step + 1
        nothing = window(layout.unsqueeze(input, -1), [*along(axis, slice(0, 1)), ..., slice(0, 0)])
        return layout.expand_clone(nothing, [*input.shape[:axis], count, *input.shape[axis + 1 :], 0])
    source = moved_last(input, axis)
    windows = core.wrap(core.builder().unfold(source._value, core.syms([size]), core.syms([step]), core.syms([1])))
    return moved_back(windows, axis, input.dim)


@lowers(Kind.VIEW, aten.repeat.default)
def repeat(input: Tensor, repeats: Ints) -> Tensor:
    result = layout.reshape(input, [1] * (len(repeats) - input.dim) + input.shape)
    for axis, count in enumerate(repeats):
        if not core.is_constant(count, 1):
            before, (size, *after) = result.shape[:axis], result.shape[axis:]
            copies = layout.expand_clone(layout.unsqueeze(result, axis), [*before, count, size, *after])
            result = layout.reshape(copies, [*before, count * size, *after])
    return result
