"""A step of AdamW."""

import torch

import pypto
from pypto import SymbolicScalar

from ..._kernels.adamw import adamw_step, coefficients
from ..._kernels.annotations import Batches
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, FP32, match, require
from .._plain import inputs


@pypto.frontend.jit
def update(
    w: Batches,
    g: Batches,
    m: Batches,
    v: Batches,
    step: SymbolicScalar,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    adamw_step([(w, g, m, v)], False, coefficients(step, lr, beta1, beta2, eps, weight_decay))


@pypto.custom_op("pypto_gym::apply_adam_w_v2", mutates_args=["w", "m", "v"], returns_args=["w", "m", "v"])
def apply_adam_w_v2(
    w: torch.Tensor,
    g: torch.Tensor,
    m: torch.Tensor,
    v: torch.Tensor,
    step: int,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> None:
    """One step of `torch.optim.AdamW`, in place.

    `m ← beta1 m + (1 - beta1) g` and `v ← beta2 v + (1 - beta2) g²`. With each divided by its `1 - beta^step`,
    `w ← w - lr (m / (sqrt(v) + eps) + weight_decay w)`.

    Args:
        w, g: float [M, K]. Weights and their gradients.
        m, v: fp32 [M, K].
        step: counted from 1.

    Returns:
        w, m, v: themselves.
    """
    match(w=(w, "M K", FLOATS), g=(g, "M K", FLOATS), m=(m, "M K", FP32), v=(v, "M K", FP32))
    require(step >= 1, "`step` counts from 1")
    require(0 <= beta1 < 1 and 0 <= beta2 < 1, "the betas must be at least 0, and less than 1")
    update(w, g, m, v, step, *map(float, (lr, beta1, beta2, eps, weight_decay)))


def reference(
    w: torch.Tensor,
    g: torch.Tensor,
    m: torch.Tensor,
    v: torch.Tensor,
    step: int,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> tuple[torch.Tensor, ...]:
    m.lerp_(g.float(), 1 - beta1)
    v.lerp_(g.float().square(), 1 - beta2)
    direction = (m / (1 - beta1**step)) / ((v / (1 - beta2**step)).sqrt() + eps)
    return w.copy_(w.float() - lr * (direction + weight_decay * w.float())), m, v


def example() -> Arguments:
    w, g, m = torch.randn(3, 37, 203)
    return w.clone(), g.clone(), m.clone(), torch.rand(37, 203), 3, 0.1


def workload() -> Workload:
    shape = 1792, 2048
    w, g, m, v = inputs.normal(*shape), inputs.normal(*shape), torch.randn(shape), torch.rand(shape)
    parameter = w.float()
    parameter.grad = g.float()
    fused = torch.optim.AdamW([parameter], fused=True).step
    moved = 2 * (w.nbytes + m.nbytes + v.nbytes) + g.nbytes
    return Workload((w, g, m, v, 3), "[1792, 2048]", bytes_moved=moved, rivals={"fp32 fused": fused})


OPERATORS = [Operator("experimental/vector", "ApplyAdamWV2", apply_adam_w_v2, reference, example, workload, 1e-5)]
