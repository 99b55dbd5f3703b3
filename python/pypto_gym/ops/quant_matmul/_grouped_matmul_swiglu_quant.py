"""The first half of experts in MXFP8, with its result quantised for the second."""

from typing import Any

import torch

import pypto

from ..._kernels.annotations import Rows
from ..._kernels.mlp import swiglu
from ..._kernels.quantisation import quantise_int8
from ..._operator import Operator, Workload
from .._arguments import require_shape
from .._plain import formulas
from .._results import new_result
from . import _gmm_mxfp8
from ._plain_operands import dequantised_groups, grouped_matmul, random_groups


@pypto.frontend.jit
def activate_and_quantise(both: Rows, codes: Rows, scale: Rows) -> None:
    codes[:], scale[:] = quantise_int8(swiglu(both))


@pypto.custom_op("pypto_gym::grouped_matmul_swiglu_quant")
def grouped_matmul_swiglu_quant(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    group_list: torch.Tensor,
    transposed: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`swiglu(gmm_mxfp8(...))`, with each row quantised to int8.

    Args:
        a, b, a_scale, b_scale, group_list, transposed: As for `gmm_mxfp8`. N is even, and the gate is its first half.

    Returns:
        codes: int8 [M, N / 2].
        scale: fp32 [M]. A row is `codes * scale`.
    """
    both = _gmm_mxfp8.gmm_mxfp8(a, b, a_scale, b_scale, group_list, transposed)
    rows, columns = both.shape
    require_shape(columns % 2 == 0, "N must be even")
    codes, scale = new_result(both, [rows, columns // 2], torch.int8), new_result(both, [rows])
    activate_and_quantise(both, codes, scale[:, None])
    return codes, scale


def of_dequantised(a: torch.Tensor, b: torch.Tensor, counts: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
    codes, scale = formulas.quantise_int8(formulas.swiglu(grouped_matmul(a, b, counts)))
    return codes, scale[:, 0]


def reference(*arguments: Any, **options: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return of_dequantised(*dequantised_groups(*arguments, **options))


def workload() -> Workload:
    arguments = random_groups([7, 9], 512, 7168)
    dequantised = dequantised_groups(*arguments)
    rivals = {"fp32 dequantised": lambda: of_dequantised(*dequantised)}
    return Workload(arguments, "groups of 7 and 9 rows, 512 to 7168", 2 * 16 * 512 * 7168, rivals=rivals)


NAME = "grouped_matmul_swiglu_quant"
OPERATORS = [
    Operator("experimental/matmul", NAME, grouped_matmul_swiglu_quant, reference, _gmm_mxfp8.example, workload, 2e-5)
]
