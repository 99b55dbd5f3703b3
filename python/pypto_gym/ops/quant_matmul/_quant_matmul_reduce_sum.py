"""The sum of a batch of int8 matmuls."""

import torch

import pypto
from pypto import DT_INT32

from ..._kernels.annotations import Batches, Fixed, Rows
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, INT8, match
from .._plain import inputs


@pypto.frontend.jit
def multiply_and_sum(x1: Batches, x2: Rows, s1: Batches, s2: Fixed, out: Rows) -> None:
    acc = pypto.zeros(*out.shape)
    for part in pypto.loop(x1.shape[0]):
        acc += fp32(pypto.matmul(x1[part], x2[part], DT_INT32)) * fp32(s1[part, :, None])
    out[:] = acc * fp32(s2)


@pypto.custom_op("pypto_gym::quant_matmul_reduce_sum")
def quant_matmul_reduce_sum(x1: torch.Tensor, x2: torch.Tensor, s1: torch.Tensor, s2: torch.Tensor) -> torch.Tensor:
    """`sum((x1[b] @ x2[b]) * s1[b, :, None] for b in range(B)) * s2`. Each matmul is exact, in int32.

    Args:
        x1: int8 [B, M, K].
        x2: int8 [B, K, N].
        s1: float [B, M].
        s2: float [N].

    Returns:
        out: bf16 [M, N].
    """
    size = match(x1=(x1, "B M K", INT8), x2=(x2, "B K N", INT8), s1=(s1, "B M", FLOATS), s2=(s2, "N", FLOATS))
    out = x1.new_empty(size["M"], size["N"], dtype=torch.bfloat16)
    multiply_and_sum(x1, x2, s1, s2, out)
    return out


def reference(x1: torch.Tensor, x2: torch.Tensor, s1: torch.Tensor, s2: torch.Tensor) -> torch.Tensor:
    return (
        torch.addbmm(s1.new_zeros((), dtype=torch.float32), x1 * s1.float()[..., None], x2.float()).mul_(s2).bfloat16()
    )


def example(batch: int = 3, m: int = 19, k: int = 203, n: int = 150) -> Arguments:
    x1, x2 = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(batch, m, k), (batch, k, n)])
    return x1, x2, inputs.gain(batch, m, dtype=torch.float32) / 128, inputs.gain(n) / 128


def workload() -> Workload:
    return Workload(example(8, 128, 1024, 1024), "8 of 128 rows, 1024 to 1024", 2 * 8 * 128 * 1024 * 1024)


NAME = "quant_matmul_reduce_sum"
OPERATORS = [Operator("experimental/matmul", NAME, quant_matmul_reduce_sum, reference, example, workload)]
