"""The activations that PyTorch's decompositions would make slower or less precise."""

from __future__ import annotations

from typing import Any

import torch

from pypto._ops import activations, binary, unary
from pypto._ops.core import Operand, Tensor, is_float
from pypto._ops.gradients import with_gradient_of

from . import dtypes
from .table import Kind, NotLowered, lowers

aten = torch.ops.aten

lowers(Kind.POINTWISE, aten.relu.default)(activations.relu)
lowers(Kind.POINTWISE, aten.silu.default)(activations.silu)
lowers(Kind.POINTWISE, aten.leaky_relu.default)(activations.lrelu)


@lowers(Kind.POINTWISE, aten.gelu.default)
def gelu(input: Tensor, *, approximate: Any = "none") -> Tensor:
    return activations.gelu(input, approximate)


@lowers(Kind.POINTWISE, aten.hardtanh.default)
def hardtanh(input: Tensor, min_val: Any = -1, max_val: Any = 1) -> Tensor:
    if is_float(input):
        return binary.clip(input, min_val, max_val)
    if not all(isinstance(each, int | float) for each in (min_val, max_val)):
        raise NotLowered("the bounds of an integer hardtanh must be constants")
    lowest = torch.iinfo(dtypes.to_torch(input.dtype)).min
    return binary.clip(input, max(int(min_val), lowest), int(max_val))


@lowers(Kind.POINTWISE, aten.elu.default)
def elu(input: Tensor, alpha: Any = 1, scale: Any = 1, input_scale: Operand = 1) -> Tensor:
    def joined(exponent: Tensor) -> Tensor:
        below = binary.scaled(unary.expm1(binary.scaled(exponent, input_scale)), alpha * scale)  # type: ignore[arg-type]
        return binary.where(input > 0, binary.scaled(input, scale), below)

    # The branch that is not taken may overflow, and zero times its derivative is then NaN.
    return with_gradient_of(joined(input), joined(binary.where(input > 0, 0.0, input)))
