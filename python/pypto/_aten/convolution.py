"""Convolution and its gradients."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import torch

from pypto import _symbolic
from pypto._ops import core, reduction
from pypto._ops.core import Int, Ints, Tensor
from pypto._ops.correlation import correlate, correlate_transposed, spread_sizes, weight_gradient
from pypto._ops.layout import reshape_corner
from pypto._ops.sliding import Slide

from .table import Kind, NotLowered, lowers

aten = torch.ops.aten


def for_each_dim(given: Ints, count: int) -> list[Int]:
    """PyTorch takes one number for all the spatial dims."""
    return list(given) * count if len(given) == 1 else list(given)


def slides_of(taps: Ints, stride: Ints, padding: Ints, dilation: Ints) -> list[Slide]:
    steps, amounts, gaps = (for_each_dim(each, len(taps)) for each in (stride, padding, dilation))
    return [
        Slide(count, core.constant(step, "a stride"), core.constant(gap, "a dilation"), amount, amount)
        for count, step, gap, amount in zip(taps, steps, gaps, amounts)
    ]


def _check_operands(input: Tensor, *others: Tensor | None) -> None:
    if not core.is_float(input) or any(each is not None and each.dtype is not input.dtype for each in others):
        raise NotLowered("the operands of a convolution must have one dtype, of floats")
    if any(core.is_constant(size, 0) for size in input.shape[1:]):
        raise NotLowered("the input of a convolution has no channels or no pixels")


@lowers(Kind.MATMUL, aten.convolution.default, aten._convolution.default)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: Int,
    *_options_of_cudnn: bool,
) -> Tensor:
    _check_operands(input, weight, bias)
    slides = slides_of(weight.shape[2:], stride, padding, dilation)
    count = core.constant(groups, "groups")
    if transposed:
        sizes = spread_sizes(input.shape[2:], slides, for_each_dim(output_padding, len(slides)))
        sums = correlate_transposed(input, weight, slides, count, sizes)
    else:
        sums = correlate(input, weight, slides, count)
    return sums if bias is None else sums + reshape_corner(bias, bias.shape + [1] * len(slides))


def _without_spare_windows(gradient: Tensor, slides: Sequence[Slide], extras: Ints) -> tuple[Tensor, list[Slide]]:
    """The output padding of a transposed convolution may have room for windows that its input does not have."""
    kept, shorter = [], []
    for size, slide, extra in zip(gradient.shape[2:], slides, extras):
        kept.append(slice(0, size - _symbolic.max(extra - slide.after, 0)))
        shorter.append(dataclasses.replace(slide, after=core.integer(_symbolic.max(slide.after - extra, 0))))
    return core.as_tensor(gradient[(..., *kept)]), shorter


@lowers(Kind.MATMUL, aten.convolution_backward.default)
def convolution_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: Ints | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: Int,
    output_mask: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    """It gives all three, since PyTorch's meta function may. What nobody uses is never computed."""
    _check_operands(input, weight, grad_output)
    slides = slides_of(weight.shape[2:], stride, padding, dilation)
    count = core.constant(groups, "groups")
    if transposed:
        reached, slides = _without_spare_windows(grad_output, slides, for_each_dim(output_padding, len(slides)))
        grad_input = correlate(reached, weight, slides, count)
        grad_weight = weight_gradient(reached, input, slides, count)
    else:
        grad_input = correlate_transposed(grad_output, weight, slides, count, input.shape[2:])
        grad_weight = weight_gradient(input, grad_output, slides, count)
    return grad_input, grad_weight, reduction.sum(grad_output, [0, *range(2, input.dim)])
