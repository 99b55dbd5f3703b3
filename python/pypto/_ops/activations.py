"""Activations and normalisations."""

from __future__ import annotations

import math
from typing import Literal

from tilewright._core import ErrorKind

from .binary import maximum, where
from .core import (
    Operand,
    Tensor,
    as_tensor,
    check_rank,
    fail,
    is_float,
    is_tensor,
    real,
    relabel,
)
from .gradients import detach, with_gradient_of
from .layout import reshape_corner
from .reduction import amax, mean, sum
from .unary import erf, exp, log, log1p, reciprocal, rsqrt, sigmoid


def relu(input: Tensor) -> Tensor:
    """`maximum(input, 0)`. Its gradient at 0 is 0."""
    result = maximum(input, False)
    return with_gradient_of(result, where(input <= 0, 0.0, input)) if is_float(result) and is_tensor(input) else result


def lrelu(input: Tensor, negative_slope: Operand = 0.01) -> Tensor:
    """The input where it is positive, and `negative_slope * input` elsewhere."""
    return where(as_tensor(input) > 0, input, input * negative_slope)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`lrelu` with one slope for each position along dim 1, or one for all."""
    check_rank(weight, range(1, 2), "the weight of prelu")
    if as_tensor(input).dim < 2:
        return lrelu(input, reshape_corner(weight, []))
    return lrelu(input, reshape_corner(weight, [weight.shape[0]] + [1] * (input.dim - 2)))


def silu(input: Tensor) -> Tensor:
    """`input * sigmoid(input)`."""
    return sigmoid(input) * input


def gelu(input: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """The input times the normal distribution function at it, or PyTorch's tanh approximation of that."""
    x = real(input)
    if approximate == "none":
        return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)
    if approximate != "tanh":
        fail(ErrorKind.Value, f"approximate must be 'none' or 'tanh', not {approximate!r}")
    slope = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid(x * (x * x * (0.044715 * slope) + slope))


def softplus(input: Tensor) -> Tensor:
    """`log(1 + exp(input))`, without overflow."""
    x = real(input)
    # The kinks of `relu` and `abs` cancel, but their derivatives at 0 do not.
    smooth = where(x > 0, x, 0.0) + log1p(exp(where(x > 0, -x, x)))
    return with_gradient_of(maximum(x, False) + log1p(exp(-abs(x))), smooth)


def softmax(input: Tensor, dim: int) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`. The maximum is subtracted first."""
    x = real(input)
    weights = exp(x - detach(amax(x, dim, keepdim=True)))
    return weights * reciprocal(sum(weights, dim, keepdim=True))


def log_softmax(input: Tensor, dim: int) -> Tensor:
    """`log(softmax(input, dim))`, precise for very small probabilities too."""
    x = real(input)
    shifted = x - detach(amax(x, dim, keepdim=True))
    return shifted - log(sum(exp(shifted), dim, keepdim=True))


def rms_norm(input: Tensor, gamma: Tensor | None = None, epsilon: Operand = 1e-6) -> Tensor:
    """`input / sqrt(mean(input**2) + epsilon) * gamma`, over the last dim and in the input's dtype."""
    x = real(input)
    result = x * rsqrt(mean(x * x, -1, keepdim=True) + epsilon)
    return result if gamma is None else relabel(result * gamma, x.dtype)
