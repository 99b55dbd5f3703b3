"""Tile code that the fake quantisers share.

The straight-through estimator is from Bengio et al., "Estimating or Propagating Gradients Through Stochastic Neurons
for Conditional Computation" (2013).
"""

import pypto
from pypto import Tensor

from ..._kernels.tensors import fp32


@pypto.custom_backward
def round_through(x: Tensor) -> Tensor:
    return pypto.round(x)


@round_through.backward
def _straight_through(grad: Tensor, _rounded: Tensor, _x: Tensor) -> Tensor:
    return grad


@pypto.custom_backward
def clip_through(x: Tensor, lo: float, hi: float) -> Tensor:
    """Unlike for `clip`, an element that is on a bound keeps its gradient."""
    return pypto.clip(x, lo, hi)


@clip_through.backward
def _where_kept(grad: Tensor, clipped: Tensor, x: Tensor, _lo: float, _hi: float) -> tuple[Tensor, None, None]:
    return pypto.where(clipped == x, grad, 0.0), None, None


def step_of(scale: Tensor, eps: float) -> Tensor:
    """A scale at its minimum gets no gradient."""
    return pypto.where(fp32(scale) <= eps, eps, fp32(scale))


def nan_if_infinite(weight: Tensor) -> Tensor:
    """0 or NaN. Added to a result, it shows what clipping would hide."""
    return fp32(pypto.detach(weight)) * 0.0
