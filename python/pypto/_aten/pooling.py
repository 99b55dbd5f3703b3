"""Max, average and adaptive pooling, with their gradients."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pypto import _symbolic
from pypto._ops import core, reduction
from pypto._ops.binary import maximum, minimum, where
from pypto._ops.core import Int, Ints, Operand, Tensor, is_constant, product, sym
from pypto._ops.creation import ramp, zeros
from pypto._ops.gradients import with_backward
from pypto._ops.index_maps import axes, is_channels_last, reindex_or_fill, row_major, tabulate
from pypto._ops.indexing import scatter_
from pypto._ops.layout import expand_clone, reshape_corner, unsqueeze
from pypto._ops.sliding import Slide, counts, fold, reduce_taps, sources, unfold
from pypto._ops.unary import isnan
from pypto._types import DT_INT32, DT_INT64, DataType
from tilewright._core import Sym

from . import dtypes
from .convolution import for_each_dim, slides_of
from .operands import rounded
from .table import Kind, NotLowered, lowers

aten = torch.ops.aten


def _pooling(planar: Any, solid: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Enters a function of the number of spatial dims and of batched tensors, for 2-D and 3-D, batched or not."""

    def run(function: Callable[..., Any], spatial: int, *args: Any) -> Any:
        if args[0].dim == spatial + 2:
            return function(spatial, *args)
        result = function(spatial, *(unsqueeze(each, 0) if core.is_tensor(each) else each for each in args))
        return tuple(each[0] for each in result) if isinstance(result, tuple) else result[0]

    def enter(function: Callable[..., Any]) -> Callable[..., Any]:
        for spatial, overload in ((2, planar), (3, solid)):
            lowers(Kind.REDUCTION, overload)(functools.partial(run, function, spatial))
        return function

    return enter


def _slides(spatial: int, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints = (1,)) -> list[Slide]:
    return slides_of(for_each_dim(kernel, spatial), stride or kernel, padding, dilation)


def _fitted(input: Tensor, slides: Sequence[Slide], ceil_mode: bool) -> tuple[list[Slide], list[Int]]:
    """With the padding that a last window needs if it overhangs, and how many windows there are."""
    if not ceil_mode:
        return list(slides), counts(input, slides)
    overhanging = [dataclasses.replace(slide, after=slide.after + slide.stride - 1) for slide in slides]
    # No window starts in the padding.
    windows = [
        _symbolic.min(slide.count(size), _symbolic.ceildiv(size + slide.before, slide.stride))
        for slide, size in zip(overhanging, input.shape[2:])
    ]
    return overhanging, [core.integer(each) for each in windows]


def _lowest(input: Tensor) -> Operand:
    return -math.inf if core.is_float(input) else torch.iinfo(dtypes.to_torch(input.dtype)).min


def _position_dtype(input: Tensor) -> DataType:
    plane = product(input.shape[2:])
    return DT_INT32 if isinstance(plane, int) and plane < 2**28 else DT_INT64


def _position(shape: Ints, index: Sequence[Sym], ends: Sequence[Sym], input: Tensor) -> tuple[Tensor, Tensor]:
    """The position in its plane of each tap, and whether that lies from 0 up to `ends`."""
    dtype = _position_dtype(input)
    inside = [
        (tabulate(shape, each, dtype) >= 0) & (tabulate(shape, end - each, dtype) > 0) for each, end in zip(index, ends)
    ]
    return tabulate(shape, row_major(index, input.shape[2:]), dtype), functools.reduce(lambda a, b: a & b, inside)


def _largest(input: Tensor, values: Tensor, position: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
    """The largest tap of each window, and the position of its last NaN or else of the first tap that is as large."""
    channels_last, plane = is_channels_last(input), product(input.shape[2:])
    largest = reduce_taps(values, channels_last, reduction.amax)
    is_largest = values == reshape_corner(largest, largest.shape + [1] * (input.dim - 2))
    # Both searches are one for the highest rank.
    rank = where(inside & is_largest, -1 - position, -1 - plane)
    if core.is_float(input):
        rank = where(isnan(values), position, rank)
    best = reduce_taps(rank, channels_last, reduction.amax)
    indices = maximum(best, -1 - best)
    return with_backward(largest, input, lambda grad: _scattered(grad, input, indices)), indices


@_pooling(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
def max_pool(
    spatial: int,
    input: Tensor,
    kernel: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    slides, windows = _fitted(input, _slides(spatial, kernel, stride, padding, dilation), ceil_mode)
    values = unfold(rounded(input), slides, windows, _lowest(input))
    at = axes(values.dim)
    index = sources(slides, at[2 : input.dim], at[input.dim :])
    return _largest(input, values, *_position(values.shape, index, core.syms(input.shape[2:]), input))


def _scattered(grad_output: Tensor, input: Tensor, indices: Tensor) -> Tensor:
    planes = input.shape[:2]
    flat = [*planes, product(indices.shape[2:])]
    gradient = core.widened(reshape_corner(grad_output, flat))
    sums = zeros([*planes, product(input.shape[2:])], dtype=gradient.dtype)
    return reshape_corner(scatter_(sums, 2, reshape_corner(indices, flat), gradient, reduce="add"), input.shape)


@_pooling(aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)
def max_pool_backward(spatial: int, grad_output: Tensor, input: Tensor, *window_and_indices: Any) -> Tensor:
    return _scattered(grad_output, input, window_and_indices[-1])


def _check_float(input: Tensor) -> None:
    if not core.is_float(input):
        raise NotLowered("only floats are averaged")


def _along(dim: int, spatial: int, values: Tensor) -> Tensor:
    """A vector, ready to broadcast along one of the spatial dims."""
    return reshape_corner(values, values.shape + [1] * (spatial - 1 - dim))


def _divisors(
    sizes: Ints, slides: Sequence[Slide], windows: Ints, count_include_pad: bool, override: int | None
) -> Operand:
    if override is not None:
        return override
    divisor: Any = 1
    for dim, (size, slide, count) in enumerate(zip(sizes, slides, windows)):
        if slide.before == slide.after and (count_include_pad or not slide.is_padded):
            divisor = divisor * slide.taps
            continue
        margin = slide.before if count_include_pad else 0
        start = ramp([count], [slide.stride], -slide.before)
        taps = minimum(start + slide.taps, size + margin) - maximum(start, -margin)
        divisor = _along(dim, len(sizes), taps) * divisor
    return divisor  # type: ignore[no-any-return]


@_pooling(aten.avg_pool2d.default, aten.avg_pool3d.default)
def avg_pool(
    spatial: int,
    input: Tensor,
    kernel: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    _check_float(input)
    slides, windows = _fitted(input, _slides(spatial, kernel, stride, padding), ceil_mode)
    sums = reduce_taps(unfold(input, slides, windows, 0), is_channels_last(input))
    return sums / _divisors(input.shape[2:], slides, windows, count_include_pad, divisor_override)


@_pooling(aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default)
def avg_pool_backward(
    spatial: int,
    grad_output: Tensor,
    input: Tensor,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    slides, _ = _fitted(input, _slides(spatial, kernel, stride, padding), ceil_mode)
    sizes, windows = input.shape[2:], grad_output.shape[2:]
    shares = grad_output / _divisors(sizes, slides, windows, count_include_pad, divisor_override)
    taps = [slide.taps for slide in slides]
    values = expand_clone(reshape_corner(shares, shares.shape + [1] * spatial), shares.shape + taps)
    return fold(values, slides, sizes, is_channels_last(grad_output))


def _even_slides(sizes: Ints, windows: Ints) -> list[Slide] | None:
    """Adaptive windows, if they are all alike."""
    slides = []
    for size, count in zip(sizes, windows):
        if is_constant(count, 1):
            slides.append(Slide(size))
        elif isinstance(size, int) and isinstance(count, int) and count > 0 and size % count == 0:
            slides.append(Slide(size // count, size // count))
        else:
            return None
    return slides


def _adaptive_windows(input: Tensor, windows: Ints, fill: Operand) -> tuple[Tensor, list[Sym], list[Sym]]:
    """`[N, C, *windows, *taps]`, each tap's index, and where its window ends.

    Window `i` reaches from `i / count` to `(i + 1) / count` of a dim, rounded outwards. With the two sizes exchanged,
    that also gives the windows that cover an element.
    """
    at, sizes = axes(2 * input.dim - 2), input.shape[2:]
    if (slides := _even_slides(sizes, windows)) is not None:
        index = sources(slides, at[2 : input.dim], at[input.dim :])
        return unfold(input, slides, windows, fill), index, core.syms(sizes)
    longest, index, ends, present = [], [], [], Sym(1)
    for size, count, window, tap in zip(sizes, windows, at[2:], at[input.dim :]):
        longest.append(_symbolic.min(_symbolic.ceildiv(size, _symbolic.max(count, 1)) + 1, size))
        index.append(window * sym(size) // sym(count) + tap)
        ends.append(((window + Sym(1)) * sym(size) + sym(count - 1)) // sym(count))
        present = present * index[-1].is_between(Sym(0), ends[-1] - Sym(1))
    shape = [*input.shape[:2], *windows, *longest]
    return reindex_or_fill(input, shape, at[:2] + index, range(2, input.dim), fill, present), index, ends


def _adaptive_divisors(sizes: Ints, windows: Ints) -> Operand:
    if (slides := _even_slides(sizes, windows)) is not None:
        return product([slide.taps for slide in slides])
    divisor = Sym(1)
    for size, count, window in zip(core.syms(sizes), core.syms(windows), axes(len(sizes))):
        divisor = divisor * (((window + Sym(1)) * size + count - Sym(1)) // count - window * size // count)
    return tabulate(windows, divisor)


@_pooling(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_avg_pool(spatial: int, input: Tensor, output_size: Ints) -> Tensor:
    _check_float(input)
    windows = for_each_dim(output_size, spatial)
    sums = reduce_taps(_adaptive_windows(input, windows, 0)[0], is_channels_last(input))
    return sums / _adaptive_divisors(input.shape[2:], windows)


@_pooling(aten._adaptive_avg_pool2d_backward.default, aten._adaptive_avg_pool3d_backward.default)
def adaptive_avg_pool_backward(spatial: int, grad_output: Tensor, input: Tensor) -> Tensor:
    shares = grad_output / _adaptive_divisors(input.shape[2:], grad_output.shape[2:])
    return reduce_taps(_adaptive_windows(shares, input.shape[2:], 0)[0], is_channels_last(grad_output))


@_pooling(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(spatial: int, input: Tensor, output_size: Ints) -> tuple[Tensor, Tensor]:
    values, index, ends = _adaptive_windows(rounded(input), for_each_dim(output_size, spatial), _lowest(input))
    return _largest(input, values, *_position(values.shape, index, ends, input))


@_pooling(aten.adaptive_max_pool2d_backward.default, aten.adaptive_max_pool3d_backward.default)
def adaptive_max_pool_backward(spatial: int, grad_output: Tensor, input: Tensor, indices: Tensor) -> Tensor:
    return _scattered(grad_output, input, indices)
