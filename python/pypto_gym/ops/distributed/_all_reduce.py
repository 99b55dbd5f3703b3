"""The end of a tensor-parallel layer."""

import torch
import torch.distributed as dist

import pypto

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.norm import rms
from ..._kernels.tensors import fp32
from .._arguments import FLOATS, match, require


@pypto.frontend.jit
def multiply(x: Rows, weight: Fixed, partial: Rows) -> None:
    partial[:] = pypto.matmul(x, weight, pypto.DT_FP32)


@pypto.frontend.jit
def add_and_normalise(result: Rows, residual: Rows, gamma: Fixed, eps: float, y: Rows, total: Rows) -> None:
    summed = result + fp32(residual)
    total[:] = summed
    y[:] = rms(summed, gamma, eps)


def matmul_all_reduce_add_rms_norm(
    x: torch.Tensor,
    weight: torch.Tensor,
    residual: torch.Tensor,
    gamma: torch.Tensor,
    eps: float = 1e-6,
    group: dist.ProcessGroup | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`total = residual + Σ_ranks x @ weight`, summed in FP32, and `y = rms(total, gamma)`. Every rank gets both.

    As in tensor parallelism, all ranks are taken to compute the same loss, so the backward pass communicates nothing.

    Args:
        x: float [T, K]. This rank's columns of the input.
        weight: float [K, H]. This rank's rows.
        residual: float [T, H].
        gamma: float [H].
        group: by default, all ranks.

    Returns:
        y, total: like `residual`.
    """
    match(
        x=(x, "T K", FLOATS),
        weight=(weight, "K H", FLOATS),
        residual=(residual, "T H", FLOATS),
        gamma=(gamma, "H", FLOATS),
    )
    require(dist.is_initialized(), "call torch.distributed.init_process_group first")
    result = residual.new_empty(residual.shape, dtype=torch.float32)
    multiply(x, weight, result)
    dist.all_reduce(result.detach(), group=group)  # The gradient of a sum is that of each term.
    y, total = residual.new_empty(residual.shape), residual.new_empty(residual.shape)
    add_and_normalise(result, residual, gamma, eps, y, total)
    return y, total
