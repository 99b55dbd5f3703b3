"""Reading and writing at positions that come from a tensor. An index out of range raises IndexError."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from pypto._ops import binary, core, creation, indexing, layout, reduction
from pypto._ops.core import Int, Ints, Operand, Tensor, is_constant, product, relabel
from pypto._ops.gradients import with_backward
from pypto._ops.subscripts import window
from pypto._ops.unary import clone
from pypto._types import DT_BOOL, DT_INT32, DT_INT64, DT_UINT8
from tilewright._core import Combiner

from . import dtypes
from .operands import axis_of, converted, is_empty, resized, scalar, with_a_dim
from .table import Kind, NotLowered, lowers

aten = torch.ops.aten

_COMBINERS = {
    None: Combiner.Replace,
    "add": Combiner.Sum,
    "sum": Combiner.Sum,
    "mean": Combiner.Sum,
    "multiply": Combiner.Prod,
    "prod": Combiner.Prod,
    "amax": Combiner.Max,
    "amin": Combiner.Min,
}


def _copy_to_write(input: Tensor, *, combines: bool) -> Tensor:
    """A store cannot combine into BOOL."""
    return clone(relabel(with_a_dim(input), DT_INT32) if combines and input.dtype is DT_BOOL else with_a_dim(input))


@lowers(Kind.POINTWISE, aten.embedding.default)
def embedding(
    weight: Tensor, indices: Tensor, padding_idx: Int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    rows = indexing.index_select(weight, 0, indices)
    if is_constant(padding_idx, -1) and not scale_grad_by_freq:
        return rows
    options = indices, weight.shape[0], padding_idx, scale_grad_by_freq
    return with_backward(rows, weight, lambda grad: embedding_dense_backward(core.widened(grad), *options))


@lowers(Kind.REDUCTION, aten.embedding_dense_backward.default)
def embedding_dense_backward(
    grad: Tensor, indices: Tensor, num_weights: Int, padding_idx: Int, scale_grad_by_freq: bool
) -> Tensor:
    if scale_grad_by_freq:
        counts = creation.zeros(num_weights, dtype=DT_INT32)
        indexing.put(counts, [0], [indices], 1, accumulate=True)
        grad = grad / layout.unsqueeze(indexing.index_select(counts, 0, indices), -1)
    if not is_constant(padding_idx, -1):
        grad = binary.where(layout.unsqueeze(indices != padding_idx, -1), grad, 0)
    result = creation.zeros(num_weights, grad.shape[-1], dtype=grad.dtype)
    indexing.put(result, [0], [indices], grad, accumulate=True)
    return result


@lowers(Kind.POINTWISE, aten.index_select.default)
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    selected = indexing.index_select(with_a_dim(input), dim, with_a_dim(index))
    return selected if input.dim else layout.reshape(selected, [])


@lowers(Kind.POINTWISE, aten.gather.default)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if is_empty(index):
        return creation.zeros(index.shape, dtype=input.dtype)
    gathered = indexing.gather(with_a_dim(input), dim, with_a_dim(index))
    return gathered if index.dim else layout.reshape(gathered, [])


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (DT_BOOL, DT_UINT8)


def _positions(input: Tensor, indices: Sequence[Tensor | None]) -> tuple[list[int], list[Tensor]]:
    """The dims that have an index, and those indices counted from the front."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(map(_is_mask, given.values())):
        raise NotLowered("what a mask selects has a shape that depends on data")
    return list(given), [indexing.from_either_end(index, input.shape[dim]) for dim, index in given.items()]


@lowers(Kind.POINTWISE, aten.index.Tensor, aten._unsafe_index.Tensor)
def index(input: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return indexing.take(input, *_positions(input, indices))


@lowers(Kind.POINTWISE, aten.take.default)
def take(input: Tensor, positions: Tensor) -> Tensor:
    return index(layout.reshape(input, [product(input.shape)]), [positions])


def _masked_put(input: Tensor, first: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """For values that are the same at each true position."""
    after = input.dim - first - mask.dim
    if any(not is_constant(size, 1) for size in values.shape[: max(values.dim - after, 0)]):
        raise NotLowered("what a mask selects has a shape that depends on data")
    core.check_shape(mask, input.shape[first : first + mask.dim], "the mask")
    values = layout.reshape(values, values.shape[max(values.dim - after, 0) :])
    return binary.where(layout.reshape(mask, mask.shape + [1] * after), input + values if accumulate else values, input)


@lowers(Kind.REDUCTION, aten.index_put.default, aten._unsafe_index_put.default)
def index_put(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    values = converted(values, input.dtype)
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) == 1 and _is_mask(given[0][1]):
        return _masked_put(input, *given[0], values, accumulate)
    dims, positions = _positions(input, indices)
    spare = values.dim - (input.dim - len(dims) + max(each.dim for each in positions))
    if spare > 0:
        values = layout.reshape(values, values.shape[spare:])
    result = _copy_to_write(input, combines=accumulate)
    indexing.put(result, dims, positions, values, accumulate)
    return result


@lowers(Kind.REDUCTION, aten.put.default)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat, positions, values = (layout.reshape(each, [product(each.shape)]) for each in (input, index, source))
    return layout.reshape(index_put(flat, [positions], values, accumulate), input.shape)


def _scattered(input: Tensor, dim: int, index: Tensor, src: Tensor, combiner: Combiner) -> Tensor:
    if is_empty(index):
        return input
    result = _copy_to_write(input, combines=combiner is not Combiner.Replace)
    core.builder().scatter(result._value, dim, with_a_dim(index)._value, core.operand(src), combiner)
    return result if input.dim else layout.reshape(result, [])


@lowers(Kind.REDUCTION, aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(input: Tensor, dim: int, index: Tensor, src: Operand, *, reduce: str | None = None) -> Tensor:
    return _scattered(input, dim, index, scalar(src, input.dtype), _COMBINERS[reduce])


@lowers(Kind.REDUCTION, aten.scatter_add.default)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter(input, dim, index, src, reduce="add")


def _identity(input: Tensor, combiner: Combiner) -> Tensor:
    if combiner in (Combiner.Sum, Combiner.Prod) or input.dtype is DT_BOOL:
        return scalar(int(combiner in (Combiner.Prod, Combiner.Min)), input.dtype)
    if core.is_float(input):
        return scalar(float("-inf" if combiner is Combiner.Max else "inf"), input.dtype)
    limits = torch.iinfo(dtypes.to_torch(input.dtype))
    return scalar(limits.min if combiner is Combiner.Max else limits.max, input.dtype)


@lowers(Kind.REDUCTION, aten.scatter_reduce.two)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    combiner = _COMBINERS[reduce]
    start = input if include_self else _scattered(input, dim, index, _identity(input, combiner), Combiner.Replace)
    result = _scattered(start, dim, index, src, combiner)
    if reduce != "mean":
        return result
    own = creation.full(input.shape, int(include_self), DT_INT64)
    counts = binary.maximum(_scattered(own, dim, index, scalar(1, DT_INT64), Combiner.Sum), 1)
    return result / counts if core.is_float(input) else result // counts


def _put_slices(input: Tensor, dim: int, index: Tensor, source: Tensor, *, accumulate: bool = False) -> Tensor:
    result, axis = _copy_to_write(input, combines=accumulate), axis_of(input, dim)
    core.check_shape(with_a_dim(source), resized(result.shape, axis, product(index.shape)), "the source")
    indexing.put(result, [axis], [with_a_dim(index)], source, accumulate)
    return result if input.dim else layout.reshape(result, [])


@lowers(Kind.REDUCTION, aten.index_add.default)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1) -> Tensor:
    if not is_constant(alpha, 1):
        source = source * (alpha if core.is_float(input) else scalar(alpha, input.dtype))
    return _put_slices(input, dim, index, source, accumulate=True)


lowers(Kind.REDUCTION, aten.index_copy.default)(_put_slices)


@lowers(Kind.REDUCTION, aten.index_reduce.default)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    slices = with_a_dim(source)
    column = layout.reshape(index, resized([1] * slices.dim, axis_of(input, dim), product(index.shape)))
    spread = layout.expand_clone(column, slices.shape)
    return scatter_reduce(input, dim, spread, slices, reduce, include_self=include_self)


def _ranks(mask: Tensor, shape: Ints) -> Tensor:
    """In row-major order, the true positions counted from 1, and 0 for the others."""
    chosen = layout.reshape(layout.expand_clone(mask, shape), [product(shape)])
    return binary.where(chosen, reduction.cumsum(chosen, 0), 0)


@lowers(Kind.REDUCTION, aten.masked_scatter.default)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = core.from_syms(core.builder().broadcast_shapes(core.syms(input.shape), core.syms(mask.shape)))
    places, count = _ranks(mask, shape), product(source.shape)
    # What is not chosen reads the padding, which even an empty source has.
    supply = layout.pad(layout.reshape(source, [count]), [1, 0])
    binary.check(places <= count, "the source of masked_scatter has fewer elements than the mask has ones")
    return binary.where(mask, layout.reshape(indexing.index_select(supply, 0, places), shape), input)


@lowers(Kind.REDUCTION, aten.masked_scatter_backward.default)
def masked_scatter_backward(grad: Tensor, mask: Tensor, sizes: Ints) -> Tensor:
    """What is not chosen goes to a spare element."""
    result = creation.zeros(product(sizes) + 1, dtype=grad.dtype)
    indexing.put(result, [0], [_ranks(mask, grad.shape)], layout.reshape(grad, [product(grad.shape)]))
    return layout.reshape(window(result, [slice(1, None)]), sizes)


@lowers(Kind.REDUCTION, aten.repeat_interleave.Tensor)
def repeat_interleave(repeats: Tensor, *, output_size: Int | None = None) -> Tensor:
    """Each position counts the runs that have ended by then."""
    if output_size is None:
        raise NotLowered("without output_size, its shape depends on data")
    binary.check(repeats >= 0, "repeats cannot be negative")
    binary.check(reduction.sum(repeats) == output_size, "output_size is not the sum of the repeats")
    ends = creation.zeros(output_size + 1, dtype=DT_INT64)
    indexing.put(ends, [0], [reduction.cumsum(repeats, 0)], 1, accumulate=True)
    return reduction.cumsum(window(ends, [slice(0, output_size)]), 0)
