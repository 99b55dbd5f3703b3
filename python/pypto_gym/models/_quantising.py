"""Rounds a weight to a format."""

import torch

from .._kernels.operands import Operand
from .._kernels.quantisation import quantise_weight


def quantise(weight: torch.Tensor, format: str) -> Operand:
    """A matrix, or a stack of them."""
    codes, scale = quantise_weight(weight.flatten(0, -2))
    return Operand(codes.view(weight.shape), scale.view(*weight.shape[:-1], 1))
