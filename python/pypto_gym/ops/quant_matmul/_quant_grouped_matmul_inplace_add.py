"""Accumulating the gradients of experts' weights, from MXFP8."""

import torch

import pypto
from pypto import DT_FP32

from ..._kernels.annotations import Rows
from ..._operator import Arguments, Operator, Workload
from .._arguments import FP8, FP32, match, require_shape
from .._plain import mx
from ._microscaling import PAIR, SCALES, down_columns
from ._plain_operands import random_mx


@pypto.frontend.jit
def accumulate(a: Rows, b: Rows, a_scale: Rows, b_scale: Rows, y: Rows) -> None:
    for group in pypto.loop(y.shape[0]):
        pairs = a.shape[0] // PAIR // y.shape[0]
        rows = slice(group * pairs * PAIR, (group + 1) * pairs * PAIR)
        scales = slice(group * (pairs + 1), group * (pairs + 1) + pairs)
        left, right = down_columns(a[rows], a_scale[scales]), down_columns(b[rows], b_scale[scales])
        y[group] += pypto.matmul(left, right, DT_FP32, a_trans=True)


@pypto.custom_op("pypto_gym::quant_grouped_matmul_inplace_add", mutates_args=["y"], returns_args=["y"])
def quant_grouped_matmul_inplace_add(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor, y: torch.Tensor
) -> None:
    """Cuts K into G equal runs, and adds `a[run].T @ b[run]` to `y[g]` for each. Both operands are MXFP8.

    Args:
        a: fp8 [K, M]. K / G is a multiple of 64.
        b: fp8 [K, N].
        a_scale: e8m0 or uint8 [K / 64 + G, M, 2]. Each run's scales are followed by one row that is not read.
        b_scale: e8m0 or uint8 [K / 64 + G, N, 2]. Likewise.
        y: fp32 [G, M, N].

    Returns:
        y: itself.
    """
    size = match(
        a=(a, "K M", FP8),
        b=(b, "K N", FP8),
        a_scale=(a_scale, "K/64+G M 2", SCALES),
        b_scale=(b_scale, "K/64+G N 2", SCALES),
        y=(y, "G M N", FP32),
    )
    k, groups = size["K"], size["G"]
    require_shape(k % (PAIR * groups) == 0 if groups else k == 0, "K / G must be a multiple of 64")
    require_shape(size["K/64+G"] == k // PAIR + groups, "the scales must have K / 64 + G rows")
    accumulate(a, b, a_scale, b_scale, y)


def dequantised_runs(elements: torch.Tensor, scale: torch.Tensor, groups: int) -> torch.Tensor:
    runs = elements.unflatten(0, (groups, len(elements) // groups))
    return mx.dequantise(runs, scale.unflatten(0, (groups, -1))[:, :-1], -2)


def reference(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor, y: torch.Tensor
) -> torch.Tensor:
    return y.baddbmm_(dequantised_runs(a, a_scale, len(y)).mT, dequantised_runs(b, b_scale, len(y)))


def example(groups: int = 3, run: int = 128, m: int = 37, n: int = 150) -> Arguments:
    def operand(columns: int) -> tuple[torch.Tensor, torch.Tensor]:
        elements, scale = random_mx(groups, run + PAIR, columns, axis=-2)
        scale.view(torch.uint8)[:, -1] = 0xFF  # NaN
        return elements[:, :run].flatten(0, 1).contiguous(), scale.flatten(0, 1)

    (a, a_scale), (b, b_scale) = operand(m), operand(n)
    return a, b, a_scale, b_scale, torch.randn(groups, m, n)


def workload() -> Workload:
    groups, run, m, n = 4, 192, 768, 4096
    a, b, a_scale, b_scale, y = arguments = example(groups, run, m, n)
    left, right = dequantised_runs(a, a_scale, groups).mT, dequantised_runs(b, b_scale, groups)
    return Workload(
        arguments,
        f"{groups} runs of {run}, into [{m}, {n}]",
        2 * groups * run * m * n,
        rivals={"fp32 dequantised": lambda: y.baddbmm_(left, right)},
    )


NAME = "quant_grouped_matmul_inplace_add"
OPERATORS = [
    Operator("experimental/matmul", NAME, quant_grouped_matmul_inplace_add, reference, example, workload, 2e-5)
]
