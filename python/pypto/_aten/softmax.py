"""Softmax, forward and backward. Its logarithm is decomposed, for the reason that losses.py gives."""

from __future__ import annotations

import math

import torch

from pypto._ops import activations, reduction
from pypto._ops.binary import where
from pypto._ops.casting import cast
from pypto._ops.core import Tensor, widened
from pypto._ops.gradients import detach, with_gradient_of
from pypto._ops.unary import exp, reciprocal

from .dtypes import from_torch
from .table import Kind, lowers

aten = torch.ops.aten


@lowers(Kind.REDUCTION, aten._softmax.default)
def softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return activations.softmax(widened(self), dim)


@lowers(Kind.REDUCTION, aten._safe_softmax.default)
def safe_softmax(self: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """A row that is all -inf gives zeros."""
    x = widened(self if dtype is None else cast(self, from_torch(dtype)))
    row_max = detach(reduction.amax(x, dim, keepdim=True))
    weights, is_masked = exp(x - row_max), row_max == -math.inf
    result = where(is_masked, 0.0, weights * reciprocal(reduction.sum(weights, dim, keepdim=True)))
    return with_gradient_of(result, activations.softmax(where(is_masked, 0.0, x), dim))


@lowers(Kind.REDUCTION, aten._softmax_backward_data.default)
def softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    grad, weights = widened(grad_output), widened(output)
    return weights * (grad - reduction.sum(grad * weights, dim, keepdim=True))
