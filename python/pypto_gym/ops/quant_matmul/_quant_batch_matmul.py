"""A batch of FP8 matmuls, rounded to int8."""

import torch

import pypto
from pypto import DT_INT8

from ..._kernels.annotations import Batches, Fixed, Rows
from ..._kernels.tensors import fp32, materialise
from ..._operator import Arguments, Operator, Workload
from .._arguments import FP8, FP32, match, require_shape
from .._results import new_result

# With more rows than this, `x2` is better as the left operand, which is decoded once and never transposed.
FEW_ROWS = 8


@pypto.frontend.jit
def multiply(x1: Batches, x2: Rows, s2: Fixed, out: Batches, s1: Fixed = None) -> None:
    scale = s2 if s1 is None else s1 * s2
    scaling = {"scale_tensor": scale}  # `matmul` itself cuts it to 10 mantissa bits.
    if x1.shape[1] <= FEW_ROWS:
        out[:] = pypto.matmul(x1, x2, DT_INT8, b_trans=True, extend_params=scaling)
    else:
        out[:] = pypto.matmul(x2, materialise(fp32(x1).mT), DT_INT8, extend_params=scaling).mT


@pypto.custom_op("pypto_gym::quant_batch_matmul")
def quant_batch_matmul(x1: torch.Tensor, x2: torch.Tensor, s1: torch.Tensor | None, s2: torch.Tensor) -> torch.Tensor:
    """`s * (x1 @ x2.mT)`, rounded to the nearest int8. `s` is `s1 * s2` with its mantissa cut to 10 bits.

    No code stands for a NaN or an infinity, so one in the matmul raises `tilewright.CheckError`.

    Args:
        x1: fp8 [B, M, K].
        x2: fp8 [B, N, K].
        s1: fp32 of one element, or None for 1.
        s2: fp32 of one element.

    Returns:
        out: int8 [B, M, N].
    """
    size = match(x1=(x1, "B M K", FP8), x2=(x2, "B N K", FP8))
    for name, scale in {"s1": s1, "s2": s2}.items():
        match(**{name: (scale, "...", FP32)})
        require_shape(scale is None or scale.numel() == 1, f"'{name}' must have one element")
    out = new_result(x1, [size["B"], size["M"], size["N"]], torch.int8)
    multiply(x1, x2, s2.view(1), out, None if s1 is None else s1.view(1))
    return out


def reference(x1: torch.Tensor, x2: torch.Tensor, s1: torch.Tensor | None, s2: torch.Tensor) -> torch.Tensor:
    scale = (s2 if s1 is None else s1 * s2).view(1)
    scale = (scale.view(torch.int32) & ~0x1FFF).view(torch.float32)
    units = (x1.float() @ x2.float().mT).mul_(scale)
    torch._assert_async(units.isfinite().all(), "a NaN or an infinity cannot be quantised")
    return units.clamp_(-128, 127).round_().to(torch.int8)


def example(batch: int = 3, m: int = 19, k: int = 203, n: int = 150) -> Arguments:
    x1, x2 = (torch.randn(batch, rows, k).mul_(64).to(torch.float8_e4m3fn) for rows in (m, n))
    return x1, x2, torch.tensor([k**-0.5]), torch.tensor([0.0137])


def workload() -> Workload:
    return Workload(example(2, 16, 7168, 2048), "2 of 16 rows, 7168 to 2048", 2 * 2 * 16 * 7168 * 2048)


NAME = "quant_batch_matmul"
OPERATORS = [
    Operator("experimental/matmul", NAME, quant_batch_matmul, reference, example, workload, differentiable=False)
]
