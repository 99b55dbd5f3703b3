"""Batch norm, in inference and in training, and its gradients."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from pypto._ops import core, reduction
from pypto._ops.core import Operand, Tensor, product, widened
from pypto._ops.creation import zeros
from pypto._ops.layout import reshape_corner
from pypto._ops.unary import rsqrt

from .table import Kind, NotLowered, lowers

aten = torch.ops.aten


def _spread(values: Tensor, input: Tensor) -> Tensor:
    """One value for each channel, ready to broadcast."""
    return reshape_corner(widened(values), [input.shape[1]] + [1] * (input.dim - 2))


def _sum_of_each_channel(values: Tensor) -> Tensor:
    return reduction.sum(values, [0, *range(2, values.dim)])


def _count(input: Tensor) -> core.Int:
    return input.shape[0] * product(input.shape[2:])


def _normalised(input: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, rstd: Tensor) -> Tensor:
    scale = rstd if weight is None else rstd * widened(weight)
    scaled = (widened(input) - _spread(mean, input)) * _spread(scale, input)
    return scaled if bias is None else scaled + _spread(bias, input)


def _statistics(input: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel."""
    mean = _sum_of_each_channel(widened(input)) / _count(input)
    deviation = widened(input) - _spread(mean, input)
    return mean, _sum_of_each_channel(deviation * deviation) / _count(input)


@lowers(Kind.POINTWISE, aten._native_batch_norm_legit_no_training.default)
def batch_norm_in_inference(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: Operand,
    eps: Operand,
) -> tuple[Tensor, Tensor, Tensor]:
    if not core.is_float(input):
        raise NotLowered("batch norm takes floats")
    return _normalised(input, weight, bias, running_mean, rsqrt(widened(running_var) + eps)), zeros(0), zeros(0)


@lowers(Kind.REDUCTION, aten._native_batch_norm_legit.no_stats)
def batch_norm_without_running_statistics(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: Operand, eps: Operand
) -> tuple[Tensor, Tensor, Tensor]:
    if not training:
        raise NotLowered("batch norm needs running statistics in inference")
    mean, variance = _statistics(input)
    rstd = rsqrt(variance + eps)
    return _normalised(input, weight, bias, mean, rstd), mean, rstd


@lowers(Kind.REDUCTION, aten._native_batch_norm_legit_functional.default)
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: Operand,
    eps: Operand,
) -> tuple[Tensor, ...]:
    if not training:
        results = batch_norm_in_inference(input, weight, bias, running_mean, running_var, momentum, eps)
        return *results, running_mean, running_var
    mean, variance = _statistics(input)
    rstd = rsqrt(variance + eps)
    unbiased = variance * _count(input) / (_count(input) - 1)
    updated = (
        new * momentum + (widened(old) - widened(old) * momentum)
        for new, old in ((mean, running_mean), (unbiased, running_var))
    )
    return _normalised(input, weight, bias, mean, rstd), mean, rstd, *updated


@lowers(Kind.REDUCTION, aten.native_batch_norm_backward.default)
def batch_norm_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    save_mean: Tensor | None,
    save_invstd: Tensor | None,
    training: bool,
    eps: Operand,
    output_mask: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    if training:
        mean, rstd = core.as_tensor(save_mean), widened(core.as_tensor(save_invstd))
    else:
        mean, rstd = core.as_tensor(running_mean), rsqrt(widened(core.as_tensor(running_var)) + eps)
    gradient, deviation = widened(grad_output), widened(input) - _spread(mean, input)
    grad_bias, grad_weight = _sum_of_each_channel(gradient), _sum_of_each_channel(gradient * deviation) * rstd
    if training:
        slope = _spread(grad_weight * rstd / _count(input), input)
        gradient = gradient - deviation * slope - _spread(grad_bias / _count(input), input)
    return gradient * _spread(rstd if weight is None else rstd * widened(weight), input), grad_weight, grad_bias
