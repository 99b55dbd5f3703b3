"""Operators whose decompositions have their values, but not their gradients at a kink, at zero or far out.

Each function takes the decomposition, its result and the operator's arguments, and gives what to differentiate instead.
A `where` on the input keeps a branch that is not taken from giving zero times infinity.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten

_Plain = Callable[..., Any]
_LEAST_VARIANCE = 1e-12
"""What PyTorch's binary cross-entropy divides by, at the least."""


def _softplus(plain: _Plain, result: Any, input: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    is_linear = input * beta > threshold
    return torch.where(is_linear, input, plain(torch.where(is_linear, 0, input), beta, threshold))


def _hardswish(plain: _Plain, result: Any, input: Any) -> Any:
    return torch.where(input <= -3, 0, torch.where(input < 3, input * (input + 3) / 6, input))


def _log_sigmoid(plain: _Plain, result: Any, input: Any) -> Any:
    return torch.where(input < 0, input, 0) - torch.where(input < 0, input, -input).exp().log1p()


def _sinc(plain: _Plain, result: Any, input: Any) -> Any:
    return torch.where(input == 0, input * input * (-(torch.pi**2) / 6), plain(torch.where(input == 0, 1, input)))


def _times_logarithm(logarithm: _Plain, pole: int) -> Callable[..., Any]:
    def surrogate(plain: _Plain, result: Any, input: Any, other: Any) -> Any:
        x, y = (result.new_zeros(()) + each for each in (input, other))
        return x * logarithm(torch.where((x == 0) & (y <= pole), pole + 1, y))

    return surrogate


def _with_reduced_dims(result: Any, input: Any, dim: Any, keepdim: bool) -> Any:
    dims = [dim] if isinstance(dim, int) else dim
    for each in sorted(each % input.ndim for each in dims) if dims and input.ndim and not keepdim else ():
        result = result.unsqueeze(each)
    return result


def _vector_norm(
    plain: _Plain, result: Any, input: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, **options: Any
) -> Any:
    is_flat = _with_reduced_dims(result, input, dim, keepdim) == 0
    if 0 < ord < 1:
        input = torch.where(input == 0, 0, input)
    return plain(torch.where(is_flat, 1, input), ord, dim, keepdim, **options)


def _std(plain: _Plain, result: Any, input: Any, dim: Any = None, **options: Any) -> Any:
    return torch.where(result == 0, 1, aten.var.correction(input, dim, **options)).sqrt()


def _binary_cross_entropy(
    plain: _Plain, result: Any, input: Any, target: Any, weight: Any = None, reduction: int = 1
) -> Any:
    def loss_at(probability: Any) -> Any:
        """Without the decomposition's check of the range, which would stay in the forward code."""
        return (target - 1) * (-probability).log1p().clamp(min=-100) - target * probability.log().clamp(min=-100)

    is_certain = input * (1 - input) < _LEAST_VARIANCE
    at_the_end = loss_at(input.detach()) + input * ((input - target) / _LEAST_VARIANCE).detach()
    losses = torch.where(is_certain, at_the_end, loss_at(torch.where(is_certain, 0.5, input)))
    losses = losses if weight is None else losses * weight
    return (lambda each: each, torch.mean, torch.sum)[reduction](losses)


SURROGATES: dict[Any, Callable[..., Any]] = {
    aten.softplus.default: _softplus,
    aten.hardswish.default: _hardswish,
    aten.log_sigmoid_forward.default: _log_sigmoid,
    aten.sinc.default: _sinc,
    **dict.fromkeys((aten.xlogy.Tensor, aten.xlogy.Scalar_Other), _times_logarithm(torch.log, 0)),
    **dict.fromkeys(
        (aten.special_xlog1py.default, aten.special_xlog1py.other_scalar), _times_logarithm(torch.log1p, -1)
    ),
    aten.linalg_vector_norm.default: _vector_norm,
    **dict.fromkeys((aten.std.correction, aten.std_mean.correction), _std),
    aten.binary_cross_entropy.default: _binary_cross_entropy,
}
"""Each is for the operator's first result."""
