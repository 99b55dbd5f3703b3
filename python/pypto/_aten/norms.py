"""Layer norm, RMS norm and group norm, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from pypto._ops import reduction
from pypto._ops.core import Int, Ints, Operand, Tensor, widened
from pypto._ops.index_maps import is_channels_last
from pypto._ops.layout import expand_clone, merge_dims, reshape
from pypto._ops.unary import rsqrt
from pypto._types import DT_DOUBLE

from .table import Kind, lowers

aten = torch.ops.aten


def _last_dims(input: Tensor, count: int) -> range:
    return range(input.dim - count, input.dim)


def _mean(input: Tensor, dims: range) -> Tensor:
    return reduction.mean(input, dims, keepdim=True)


def _normalised(x: Tensor, dims: range, eps: Operand) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the inverse of the standard deviation. A second pass is exact where E[x²] - E[x]² is not."""
    mean = _mean(x, dims)
    centred = x - mean
    rstd = rsqrt(_mean(centred * centred, dims) + eps)
    return centred * rstd, mean, rstd


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None = None) -> Tensor:
    scaled = x if weight is None else x * widened(weight)
    return scaled if bias is None else scaled + widened(bias)


def _input_gradient(grad_normed: Tensor, normed: Tensor, rstd: Tensor, dims: range) -> Tensor:
    return (grad_normed - _mean(grad_normed, dims) - normed * _mean(grad_normed * normed, dims)) * rstd


def _sum_of_rows(input: Tensor, dims: range) -> Tensor:
    """Over the dims before those."""
    return reduction.sum(input, range(dims.start)) if dims.start else input


def _wanted(output_mask: Sequence[bool], *gradients: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(gradient if is_wanted else None for is_wanted, gradient in zip(output_mask, gradients, strict=True))


@lowers(Kind.REDUCTION, aten.native_layer_norm.default)
def layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: Operand
) -> tuple[Tensor, Tensor, Tensor]:
    normed, mean, rstd = _normalised(widened(input), _last_dims(input, len(normalized_shape)), eps)
    return _affine(normed, weight, bias), mean, rstd


@lowers(Kind.REDUCTION, aten.native_layer_norm_backward.default)
def layer_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Ints,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    dims, grad = _last_dims(input, len(normalized_shape)), widened(grad_out)
    mean, rstd = (reshape(widened(each), [*input.shape[: dims.start], *[1] * len(dims)]) for each in (mean, rstd))
    normed = (widened(input) - mean) * rstd
    grad_input = _input_gradient(_affine(grad, weight), normed, rstd, dims)
    return _wanted(output_mask, grad_input, _sum_of_rows(grad * normed, dims), _sum_of_rows(grad, dims))


def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None, eps: Operand | None
) -> tuple[Tensor, Tensor]:
    x = widened(input)
    if eps is None:
        eps = torch.finfo(torch.float64 if x.dtype is DT_DOUBLE else torch.float32).eps
    rstd = rsqrt(_mean(x * x, _last_dims(x, len(normalized_shape))) + eps)
    return _affine(x * rstd, weight), rstd


def rms_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Ints,
    rstd: Tensor,
    weight: Tensor | None,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    dims, grad = _last_dims(input, len(normalized_shape)), widened(grad_out)
    rstd = reshape(widened(rstd), [*input.shape[: dims.start], *[1] * len(dims)])
    normed, grad_normed = widened(input) * rstd, _affine(grad, weight)
    grad_input = (grad_normed - normed * _mean(grad_normed * normed, dims)) * rstd
    return _wanted(output_mask, grad_input, _sum_of_rows(grad * normed, dims))


# Before PyTorch 2.9, RMS norm reaches ATen as its parts.
if hasattr(aten, "_fused_rms_norm_backward"):
    lowers(Kind.REDUCTION, aten._fused_rms_norm.default)(rms_norm)
    lowers(Kind.REDUCTION, aten._fused_rms_norm_backward.default)(rms_norm_backward)


def _by_group(input: Tensor, groups: int) -> Tensor:
    """The spatial dims stay apart, so that channels may lie last in memory."""
    batch, channels, *spatial = input.shape
    return reshape(widened(input), [batch, groups, channels // groups, *spatial])


def _like_groups(by_channel: Tensor | None, grouped: Tensor) -> Tensor | None:
    return None if by_channel is None else reshape(by_channel, [*grouped.shape[1:3], *[1] * (grouped.dim - 3)])


def _group_norm_by_channels(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: Operand
) -> tuple[Tensor, Tensor, Tensor]:
    """A group may have too few channels to fill a vector, so each channel is summed first."""
    batch, channels, *spatial = x.shape
    grouped, ones = [batch, groups, channels // groups], [1] * len(spatial)

    def mean_of_groups(values: Tensor) -> Tensor:
        return _mean(reshape(reduction.mean(values, range(2, x.dim)), grouped), range(2, 3))

    def of_channels(values: Tensor) -> Tensor:
        return merge_dims(expand_clone(values, grouped), [batch, channels, *ones])

    mean = mean_of_groups(x)
    means = of_channels(mean)
    rstd = rsqrt(mean_of_groups((x - means) * (x - means)) + eps)
    affine = (None if each is None else reshape(each, [channels, *ones]) for each in (weight, bias))
    return _affine((x - means) * of_channels(rstd), *affine), reshape(mean, grouped[:2]), reshape(rstd, grouped[:2])


@lowers(Kind.REDUCTION, aten.native_group_norm.default)
def group_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, N: Int, C: Int, HxW: Int, group: int, eps: Operand
) -> tuple[Tensor, Tensor, Tensor]:
    if input.dim > 2 and is_channels_last(input):
        return _group_norm_by_channels(widened(input), weight, bias, group, eps)
    x = _by_group(input, group)
    normed, mean, rstd = _normalised(x, range(2, x.dim), eps)
    result = _affine(normed, _like_groups(weight, x), _like_groups(bias, x))
    return reshape(result, input.shape), reshape(mean, x.shape[:2]), reshape(rstd, x.shape[:2])


@lowers(Kind.REDUCTION, aten.native_group_norm_backward.default)
def group_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    N: Int,
    C: Int,
    HxW: Int,
    group: int,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    x, grad = _by_group(input, group), _by_group(grad_out, group)
    mean, rstd = (reshape(widened(each), [*x.shape[:2], *[1] * (x.dim - 2)]) for each in (mean, rstd))
    normed = (x - mean) * rstd
    grad_input = _input_gradient(_affine(grad, _like_groups(weight, x)), normed, rstd, range(2, x.dim))
    others = [0, *range(3, x.dim)]
    by_channel = (reshape(reduction.sum(each, others), [input.shape[1]]) for each in (grad * normed, grad))
    return _wanted(output_mask, reshape(grad_input, input.shape), *by_channel)
