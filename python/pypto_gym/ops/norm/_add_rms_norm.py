"""A residual sum and its RMSNorm, in place."""

import torch

import pypto

from ..._kernels.annotations import Batches, Fixed
from ..._kernels.norm import inverse_rms
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match
from .._plain import inputs


@pypto.frontend.jit
def add_and_normalise(x1: Batches, x2: Batches, gamma: Fixed, eps: float, rstd: Batches) -> None:
    summed = fp32(x1) + fp32(x2)
    scale = inverse_rms(summed, eps)
    x1[:] = summed * scale * fp32(gamma)
    x2[:] = summed
    rstd[:] = scale


@pypto.custom_op("pypto_gym::inplace_add_rms_norm", mutates_args=["x1", "x2"], returns_args=["x1", "x2"])
def inplace_add_rms_norm(x1: torch.Tensor, x2: torch.Tensor, gamma: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    """With `a = x1 + x2` and `rstd = rsqrt(mean(a²) + eps)`, writes `a * rstd * gamma` to `x1` and `a` to `x2`.

    Args:
        x1, x2: float [B, S, H].
        gamma: float [H].

    Returns:
        x1, x2: themselves.
        rstd: [B, S, 1], in the dtype of `x1`.
    """
    size = match(x1=(x1, "B S H", FLOATS), x2=(x2, "B S H", FLOATS), gamma=(gamma, "H", FLOATS))
    rstd = x1.new_empty(size["B"], size["S"], 1)
    add_and_normalise(x1, x2, gamma, eps, rstd)
    return rstd


def reference(x1: torch.Tensor, x2: torch.Tensor, gamma: torch.Tensor, eps: float = 1e-6) -> tuple[torch.Tensor, ...]:
    summed = x1.float() + x2.float()
    rstd = (summed.square().mean(-1, keepdim=True) + eps).rsqrt()
    return x1.copy_(summed * rstd * gamma.float()), x2.copy_(summed), rstd.to(x1.dtype)


def example() -> Arguments:
    return inputs.normal(3, 7, 203), inputs.normal(3, 7, 203), inputs.gain(203)


def workload() -> Workload:
    x1, x2 = inputs.normal(2, 4, 128, 7168)
    return Workload((x1, x2, inputs.gain(7168)), "[4, 128, 7168]")


OPERATORS = [Operator("experimental/vector", "InplaceAddRmsNorm", inplace_add_rms_norm, reference, example, workload)]
