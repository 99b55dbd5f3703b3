"""A batch of MXFP8 matmuls whose rows come before the batch, as a token's heads do."""

import torch

import pypto

from ..._kernels.annotations import Batches, Rows
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, FP8, match, require
from .._plain import mx
from ._microscaling import SCALES, matmul_panels, require_pairs, weight_dims
from ._plain_operands import random_mx, weights_of


@pypto.frontend.jit
def multiply_heads(x1: Batches, x2: Rows, x1_scale: Batches, x2_scale: Rows, transposed: bool, out: Batches) -> None:
    for head in pypto.loop(x2.shape[0]):
        for column, tile in matmul_panels(x1[:, head], x1_scale[:, head], x2[head], x2_scale[head], transposed):
            out[:, head, column:] = tile


@pypto.custom_op("pypto_gym::transpose_quant_batch_matmul")
def transpose_quant_batch_matmul(
    x1: torch.Tensor,
    x2: torch.Tensor,
    x1_scale: torch.Tensor,
    x2_scale: torch.Tensor,
    transposed: bool = False,
    dtype: torch.dtype = torch.bfloat16,
) -> torch.Tensor:
    """`out[:, b] = x1[:, b] @ x2[b]` for each `b`. Both operands are MXFP8.

    Args:
        x1: fp8 [M, B, K]. K is a multiple of 64.
        x2: fp8 [B, K, N], or [B, N, K] if `transposed`.
        x1_scale: e8m0 or uint8 [M, B, K / 64, 2].
        x2_scale: e8m0 or uint8 [B, K / 64, N, 2], or [B, N, K / 64, 2] if `transposed`.

    Returns:
        out: [M, B, N], of `dtype`.
    """
    elements, scales = weight_dims("B", transposed)
    size = match(
        x1=(x1, "M B K", FP8),
        x2=(x2, elements, FP8),
        x1_scale=(x1_scale, "M B K/64 2", SCALES),
        x2_scale=(x2_scale, scales, SCALES),
    )
    require_pairs(size)
    require(dtype in FLOATS, "'dtype' must be torch.bfloat16, torch.float16 or torch.float32")
    out = x1.new_empty(size["M"], size["B"], size["N"], dtype=dtype)
    multiply_heads(x1, x2, x1_scale, x2_scale, transposed, out)
    return out


def of_dequantised(x1: torch.Tensor, x2: torch.Tensor, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return (x1.transpose(0, 1) @ x2).transpose(0, 1).to(dtype, memory_format=torch.contiguous_format)


def reference(
    x1: torch.Tensor,
    x2: torch.Tensor,
    x1_scale: torch.Tensor,
    x2_scale: torch.Tensor,
    transposed: bool = False,
    dtype: torch.dtype = torch.bfloat16,
) -> torch.Tensor:
    return of_dequantised(mx.dequantise(x1, x1_scale), weights_of(x2, x2_scale, transposed), dtype)


def example(m: int = 19, batch: int = 3, k: int = 192, n: int = 150) -> Arguments:
    (x1, x1_scale), (x2, x2_scale) = random_mx(m, batch, k), random_mx(batch, k, n, axis=-2)
    return x1, x2, x1_scale, x2_scale


def workload() -> Workload:
    x1, x2, x1_scale, x2_scale = arguments = example(64, 128, 128, 512)
    left, right = mx.dequantise(x1, x1_scale), weights_of(x2, x2_scale, False)
    rivals = {"fp32 dequantised": lambda: of_dequantised(left, right)}
    return Workload(arguments, "64 rows, 128 heads, 128 to 512", 2 * 64 * 128 * 128 * 512, rivals=rivals)


NAME = "transpose_quant_batch_matmul"
OPERATORS = [Operator("experimental/matmul", NAME, transpose_quant_batch_matmul, reference, example, workload, 2e-5)]
