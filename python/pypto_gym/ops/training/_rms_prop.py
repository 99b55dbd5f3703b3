"""A step of RMSProp with momentum."""

from functools import partial

import torch

import pypto

from ..._kernels.annotations import Batches
from ..._operator import Arguments, Operator, Workload
from .._arguments import FP32, match


@pypto.frontend.jit
def update(
    var: Batches, ms: Batches, mom: Batches, g: Batches, lr: float, rho: float, momentum: float, eps: float
) -> None:
    power = ms + (g * g - ms) * (1 - rho)
    velocity = mom * momentum + g * lr / pypto.sqrt(power + eps)
    var[:] = var - velocity
    ms[:] = power
    mom[:] = velocity


@pypto.custom_op("pypto_gym::apply_rms_prop", mutates_args=["var", "ms", "mom"], returns_args=["var", "ms", "mom"])
def apply_rms_prop(
    var: torch.Tensor,
    ms: torch.Tensor,
    mom: torch.Tensor,
    g: torch.Tensor,
    lr: float = 1e-3,
    rho: float = 0.9,
    momentum: float = 0.9,
    eps: float = 1e-7,
) -> None:
    """In place: `ms ← ms + (g² - ms) (1 - rho)`, `mom ← momentum mom + lr g / sqrt(ms + eps)`, `var ← var - mom`.

    `eps` is under the root, as in TensorFlow and unlike in `torch.optim.RMSprop`.

    Args:
        var, ms, mom, g: fp32 [M, K].

    Returns:
        var, ms, mom: themselves.
    """
    match(var=(var, "M K", FP32), ms=(ms, "M K", FP32), mom=(mom, "M K", FP32), g=(g, "M K", FP32))
    update(var, ms, mom, g, *map(float, (lr, rho, momentum, eps)))


def reference(
    var: torch.Tensor,
    ms: torch.Tensor,
    mom: torch.Tensor,
    g: torch.Tensor,
    lr: float = 1e-3,
    rho: float = 0.9,
    momentum: float = 0.9,
    eps: float = 1e-7,
) -> tuple[torch.Tensor, ...]:
    ms.mul_(rho).addcmul_(g, g, value=1 - rho)
    mom.mul_(momentum).addcdiv_(g, (ms + eps).sqrt_(), value=lr)
    return var.sub_(mom), ms, mom


def arguments(*shape: int) -> Arguments:
    return torch.randn(shape), torch.rand(shape), torch.randn(shape) / 1000, torch.randn(shape)


def workload() -> Workload:
    given = arguments(1792, 2048)
    return Workload(given, "[1792, 2048]", bytes_moved=7 * given[0].nbytes)


OPERATORS = [
    Operator(
        "experimental/vector", "ApplyRMSProp", apply_rms_prop, reference, partial(arguments, 37, 203), workload, 1e-5
    )
]
