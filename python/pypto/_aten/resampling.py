"""Upsampling and its gradients, and the gradients of padding. Each works along one dim at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from pypto._ops import core
from pypto._ops.binary import clip, maximum, minimum
from pypto._ops.casting import cast
from pypto._ops.core import Int, Ints, Tensor, is_constant, sym, widened
from pypto._ops.creation import full, ramp, zeros
from pypto._ops.index_maps import axes, channels_to_first, channels_to_last, is_channels_last, reindex
from pypto._ops.indexing import put, take
from pypto._ops.layout import reshape_corner
from pypto._ops.sliding import Slide, reduce_taps, unfold
from pypto._ops.unary import floor
from pypto._types import DT_DOUBLE, DT_FP32, DT_INT64, DataType

from .operands import resized
from .table import Kind, NotLowered, lowers

aten = torch.ops.aten


class _Dim(NamedTuple):
    """How one dim is resampled."""

    size: Int
    new_size: Int
    scale_factor: Any
    align_corners: bool
    dtype: DataType
    """That in which eager computes positions, which decides how they round."""

    def step(self) -> Tensor:
        """From one result to the next, in the input."""
        if self.align_corners:
            return full([], self.size - 1, self.dtype) / maximum(full([], self.new_size - 1, self.dtype), 1)
        if self.scale_factor is not None and self.scale_factor > 0:
            return cast(1.0 / full([], self.scale_factor, DT_DOUBLE), self.dtype)
        return full([], self.size, self.dtype) / full([], self.new_size, self.dtype)

    def counter(self) -> Tensor:
        return cast(ramp([self.new_size], [1], dtype=DT_INT64), self.dtype)

    def centres(self) -> Tensor:
        return self.step() * self.counter() if self.align_corners else self.step() * (self.counter() + 0.5) - 0.5

    def element_at(self, position: Tensor) -> Tensor:
        return clip(cast(position, DT_INT64), 0, self.size - 1)


_Taps: TypeAlias = "list[tuple[Tensor, Tensor | None]]"
"""Each result is a sum over these of the input at an index, times a weight."""


def _nearest(dim: _Dim) -> _Taps:
    return [(dim.element_at(dim.counter() * dim.step()), None)]


def _nearest_exact(dim: _Dim) -> _Taps:
    return [(dim.element_at((dim.counter() + 0.5) * dim.step()), None)]


def _linear(dim: _Dim) -> _Taps:
    position = maximum(dim.centres(), 0)
    lower = dim.element_at(position)
    fraction = clip(position - cast(lower, dim.dtype), 0, 1)
    return [(lower, 1 - fraction), (minimum(lower + 1, dim.size - 1), fraction)]


def cubic_weights(fraction: Tensor) -> list[Tensor]:
    """Of four neighbours, for a point that far past the second: Keys' cubic convolution, with PyTorch's parameter."""
    a = -0.75
    near = [((a + 2) * x - (a + 3)) * x * x + 1 for x in (fraction, 1 - fraction)]
    far = [((a * x - 5 * a) * x + 8 * a) * x - 4 * a for x in (fraction + 1, 2 - fraction)]
    return [far[0], *near, far[1]]


def _cubic(dim: _Dim) -> _Taps:
    position = dim.centres()
    lower = minimum(floor(position), dim.size - 1)
    weights = cubic_weights(clip(position - lower, 0, 1))
    return [(dim.element_at(lower + offset), weight) for offset, weight in enumerate(weights, -1)]


def _repeats(method: Callable[[_Dim], _Taps], dim: _Dim) -> int | None:
    """How often each element is repeated, if that is all there is to do. Only a power of 2 has an exact step."""
    for count in (1, 2, 4, 8) if method in (_nearest, _nearest_exact) else (1,) if method is _linear else ():
        is_as_stated = dim.scale_factor is None or is_constant(dim.scale_factor, count) or method is _linear
        if is_as_stated and is_constant(core.integer(dim.new_size - count * dim.size), 0):
            return count
    return None


def _weighted(values: Tensor, axis: int, weight: Tensor | None) -> Tensor:
    return values if weight is None else widened(values) * reshape_corner(weight, [-1] + [1] * (values.dim - 1 - axis))


def _in_memory_order(input: Tensor, axis: int, work: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Lets what `work` stores lie as the input does."""
    if not is_channels_last(input):
        return work(input, axis)
    return channels_to_first(work(channels_to_last(input), axis - 1))


def _gathered(taps: _Taps, input: Tensor, axis: int) -> Tensor:
    return functools.reduce(operator.add, (_weighted(take(input, [axis], [at]), axis, weight) for at, weight in taps))


def _scattered(taps: _Taps, size: Int, gradient: Tensor, axis: int) -> Tensor:
    sums = zeros(resized(gradient.shape, axis, size), dtype=widened(gradient).dtype)
    for at, weight in taps:
        put(sums, [axis], [at], _weighted(widened(gradient), axis, weight), accumulate=True)
    return sums


def _dims(
    method: Callable[[_Dim], _Taps], like: Tensor, sizes: Ints, new_sizes: Ints, options: Sequence[Any]
) -> list[_Dim]:
    """`options` are `align_corners`, for the methods that have it, and then the scale factors."""
    interpolates = method in (_linear, _cubic)
    if interpolates and not core.is_float(like):
        raise NotLowered("only floats are interpolated")
    align_corners, *factors = options if interpolates else (False, *options)
    factors += [None] * (len(sizes) - len(factors))
    dtype = DT_DOUBLE if interpolates and like.dtype is DT_DOUBLE else DT_FP32
    return [_Dim(*each, align_corners, dtype) for each in zip(sizes, new_sizes, factors)]


def upsample(method: Callable[[_Dim], _Taps], input: Tensor, output_size: Ints, *options: Any) -> Tensor:
    dims = _dims(method, input, input.shape[2:], output_size, options)
    # A gather along the last dim costs the most, so it goes first, while there are the fewest rows.
    for axis, dim in reversed(list(enumerate(dims, 2))):
        if (count := _repeats(method, dim)) is not None:
            index = axes(input.dim)
            index[axis] //= sym(count)
            input = reindex(input, resized(input.shape, axis, dim.new_size), index)
        else:
            input = _in_memory_order(input, axis, functools.partial(_gathered, method(dim)))
    return input


def upsample_backward(
    method: Callable[[_Dim], _Taps], grad_output: Tensor, output_size: Ints, input_size: Ints, *options: Any
) -> Tensor:
    dims = _dims(method, grad_output, input_size[2:], output_size, options)
    slides = [Slide(count, count) for dim in dims if (count := _repeats(method, dim)) is not None]
    if len(slides) == len(dims):
        return reduce_taps(unfold(grad_output, slides, input_size[2:], 0), is_channels_last(grad_output))
    for axis, dim in enumerate(dims, 2):
        if _repeats(method, dim) != 1:
            grad_output = _in_memory_order(grad_output, axis, functools.partial(_scattered, method(dim), dim.size))
    return grad_output


for _name, _method in {
    **{f"upsample_nearest{count}d": _nearest for count in (1, 2, 3)},
    **{f"_upsample_nearest_exact{count}d": _nearest_exact for count in (1, 2, 3)},
    **dict.fromkeys(["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], _linear),
    "upsample_bicubic2d": _cubic,
}.items():
    lowers(Kind.POINTWISE, getattr(aten, _name).default)(functools.partial(upsample, _method))
    lowers(Kind.REDUCTION, getattr(aten, f"{_name}_backward").default)(functools.partial(upsample_backward, _method))


def _reflected(position: Tensor, size: Int) -> Tensor:
    return minimum(abs(position), 2 * (size - 1) - position)


def _replicated(position: Tensor, size: Int) -> Tensor:
    return clip(position, 0, size - 1)


def pad_backward(source: Callable[[Tensor, Int], Tensor], grad_output: Tensor, input: Tensor, padding: Ints) -> Tensor:
    for axis, before in zip(reversed(range(input.dim)), padding[::2]):
        at = source(ramp([grad_output.shape[axis]], [1], -before, DT_INT64), input.shape[axis])
        grad_output = _scattered([(at, None)], input.shape[axis], grad_output, axis)
    return grad_output


for _name, _source in {"reflection": _reflected, "replication": _replicated}.items():
    lowers(Kind.REDUCTION, *(getattr(aten, f"{_name}_pad{count}d_backward").default for count in (1, 2, 3)))(
        functools.partial(pad_backward, _source)
    )
