"""Convolution, as a matmul over sliding windows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pypto import _symbolic
from pypto._types import (
    DataType,
)
from tilewright._core import ErrorKind

from .casting import cast
from .core import (
    Int,
    Tensor,
    builder,
    check_rank,
    constant,
    fail,
    integers,
    is_constant,
    is_float,
    product,
    require,
    syms,
    wrap,
)
from .creation import zeros
from .layout import fillpad, flip, merge_dims, pad, permute, reshape_corner, transpose
from .matrix import checked_params, finish, matmul
from .reduction import sum
from .windows import view


def _constants(given: Sequence[int], count: int, least: int, name: str) -> list[int]:
    values = [constant(each, name) for each in integers(given)]
    if len(values) != count or min(values) < least:
        fail(ErrorKind.Value, f"{name} must be {count} integers of at least {least}, but it is {values}")
    return values


def _padded(input: Tensor, margins: Sequence[tuple[Int, Int]]) -> Tensor:
    return pad(input, [amount for pair in reversed(margins) for amount in pair])


def _correlate(input: Tensor, weight: Tensor, strides: list[int], dilations: list[int], groups: int) -> Tensor:
    """The convolution of wholly valid tensors, with no padding."""
    batch, channels = input.shape[:2]
    filters, per_group, *window = weight.shape
    text = "the input has {} channels, but {} groups of {} need {}"
    require(channels == per_group * groups, ErrorKind.Shape, text, channels, groups, per_group, per_group * groups)
    require(filters % groups == 0, ErrorKind.Shape, "{} filters cannot be split into {} groups", filters, groups)
    spatial = len(window)
    windows = wrap(builder().unfold(input._value, syms(window), syms(strides), syms(dilations)))
    positions = windows.shape[2 : 2 + spatial]
    windows = permute(windows, [0, 1, *range(2 + spatial, 2 + 2 * spatial), *range(2, 2 + spatial)])
    if is_constant(per_group, 1) and is_constant(filters, groups) and is_float(input) and is_float(weight):
        # Each filter has one channel of its own, which leaves no matrix worth multiplying.
        return sum(windows * reshape_corner(weight, [filters, *window] + [1] * spatial), range(2, 2 + spatial))
    k = per_group * product(window)
    columns = merge_dims(windows, [batch, groups, k, product(positions)])
    return reshape_corner(
        matmul(reshape_corner(weight, [groups, filters // groups, k]), columns), [batch, filters, *positions]
    )


def _spread_out(input: Tensor, strides: list[int]) -> Tensor:
    """With `stride - 1` zeros between neighbours."""
    sizes = [_symbolic.max((size - 1) * stride + 1, 0) for size, stride in zip(input.shape[2:], strides)]
    result = zeros([*input.shape[:2], *sizes], dtype=input.dtype)
    result[(..., *(slice(None, None, stride) for stride in strides))] = input
    return result


def _mirrored(weight: Tensor, groups: int) -> Tensor:
    """The weight of the plain convolution that a transposed one amounts to."""
    channels, per_group, *window = weight.shape
    require(channels % groups == 0, ErrorKind.Shape, "{} channels cannot be split into {} groups", channels, groups)
    grouped = reshape_corner(flip(weight, range(2, weight.dim)), [groups, channels // groups, per_group, *window])
    return reshape_corner(transpose(grouped, 1, 2), [groups * per_group, channels // groups, *window])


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
    spans = [(size - 1) * gap for size, gap in zip(weight.shape[2:], gaps)]
    batch, _, *lengths = input_conv.valid_shape
    input, kernel = (fillpad(cast(each, each.dtype)) for each in (input_conv, weight))
    margins = list(zip(amounts[::2], amounts[1::2]))
    if transposed:
        extras = _constants(output_paddings or [0] * spatial, spatial, 0, "output_paddings")
        filters = weight.valid_shape[1] if groups == 1 else weight.shape[1] * groups
        input = _padded(_spread_out(input, steps), [(span, span + extra) for span, extra in zip(spans, extras)])
        input = input[(..., *(slice(before, -after or None) for before, after in margins))]
        total = _correlate(input, _mirrored(kernel, groups), [1] * spatial, gaps, groups)
        valid = [
            ((length - 1) * step + span + 1 + extra - before - after) * _symbolic.min(length, 1)
            for length, step, span, extra, (before, after) in zip(lengths, steps, spans, extras, margins)
        ]
    else:
        filters = weight.valid_shape[0]
        total = _correlate(_padded(input, margins), kernel, steps, gaps, groups)
        valid = [
            (length + before + after - span - 1) // step + 1
            for length, step, span, (before, after) in zip(lengths, steps, spans, margins)
        ]
    params = checked_params(extend_params)
    for key in sorted(params.keys() & {"bias_tensor", "scale_tensor"}):
        params[key] = reshape_corner(params[key], [-1] + [1] * spatial)
    return finish(view(total, valid_shape=[batch, filters, *valid]), out_dtype, params)
