"""`conv`: its checks, valid shapes and epilogue."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pypto import _symbolic
from pypto._types import (
    DataType,
)
from tilewright._core import ErrorKind

from .casting import cast
from .core import Tensor, check_rank, constant, fail, integers, require
from .correlation import correlate, correlate_transposed, spread_sizes
from .layout import fillpad, reshape_corner
from .matrix import checked_params, finish
from .sliding import Slide
from .windows import view


def _constants(given: Sequence[int], count: int, least: int, name: str) -> list[int]:
    values = [constant(each, name) for each in integers(given)]
    if len(values) != count or min(values) < least:
        fail(ErrorKind.Value, f"{name} must be {count} integers of at least {least}, but it is {values}")
    return values


def _check_fits(input: Tensor, weight: Tensor, slides: Sequence[Slide], groups: int) -> None:
    channels, (filters, per_group) = input.shape[1], weight.shape[:2]
    text = "the input has {} channels, but {} groups of {} need {}"
    require(channels == per_group * groups, ErrorKind.Shape, text, channels, groups, per_group, per_group * groups)
    require(filters % groups == 0, ErrorKind.Shape, "{} filters cannot be split into {} groups", filters, groups)
    for slide, size in zip(slides, input.shape[2:]):
        room = size + slide.before + slide.after
        require(
            slide.span <= room, ErrorKind.Shape, "a window that spans {} elements does not fit in {}", slide.span, room
        )


def conv(
    input_conv: Tensor,
    weight: Tensor,
    out_dtype: DataType,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    *,
    groups: int = 1,
    transposed: bool = False,
    output_paddings: Sequence[int] = (),
    extend_params: Mapping[str, Any] | None = None,
) -> Tensor:
    """A 1-, 2- or 3-D convolution of `[N, C, ...]` with `[filters, C / groups, ...]`, as in PyTorch.

    `paddings` has two entries for each spatial dim in order: before and after. A transposed convolution takes a weight
    of `[C, filters / groups, ...]`. `extend_params` is that of `matmul`, with one bias or scale for each filter.
    """
    check_rank(input_conv, range(3, 6), "the input of conv")
    check_rank(weight, range(input_conv.dim, input_conv.dim + 1), "the weight of conv")
    spatial = input_conv.dim - 2
    steps, gaps = _constants(strides, spatial, 1, "strides"), _constants(dilations, spatial, 1, "dilations")
    amounts = _constants(paddings, 2 * spatial, 0, "paddings")
    (groups,) = _constants([groups], 1, 1, "groups")
    slides = [Slide(*each) for each in zip(weight.shape[2:], steps, gaps, amounts[::2], amounts[1::2])]
    batch, channels = input_conv.valid_shape[0], input_conv.shape[1]
    lengths = input_conv.valid_shape[2:]
    input, kernel = (fillpad(cast(each, each.dtype)) for each in (input_conv, weight))
    for slide in slides:
        require(slide.taps > 0, ErrorKind.Value, "a window's size must be positive, but it is {}", slide.taps)
    if transposed:
        extras = _constants(output_paddings or [0] * spatial, spatial, 0, "output_paddings")
        text = "the input has {} channels, but the weight has {}"
        require(channels == weight.shape[0], ErrorKind.Shape, text, channels, weight.shape[0])
        require(channels % groups == 0, ErrorKind.Shape, "{} channels cannot be split into {} groups", channels, groups)
        filters = weight.valid_shape[1] if groups == 1 else weight.shape[1] * groups
        total = correlate_transposed(input, kernel, slides, groups, spread_sizes(input.shape[2:], slides, extras))
        valid = [
            size * _symbolic.min(length, 1) for size, length in zip(spread_sizes(lengths, slides, extras), lengths)
        ]
    else:
        _check_fits(input, kernel, slides, groups)
        filters = weight.valid_shape[0]
        total = correlate(input, kernel, slides, groups)
        valid = [slide.count(length) for slide, length in zip(slides, lengths)]
    params = checked_params(extend_params)
    for key in sorted(params.keys() & {"bias_tensor", "scale_tensor"}):
        params[key] = reshape_corner(params[key], [-1] + [1] * spatial)
    return finish(view(total, valid_shape=[batch, filters, *valid]), out_dtype, params)
