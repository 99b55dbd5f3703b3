"""Matmuls that belong to no one model."""

from ..quant_matmul import (
    gmm_mxfp8,
    grouped_matmul_finalize_routing,
    grouped_matmul_swiglu_quant,
    quant_batch_matmul,
    quant_grouped_matmul_inplace_add,
    quant_matmul_reduce_sum,
    transpose_quant_batch_matmul,
)

__all__ = [
    "gmm_mxfp8",
    "grouped_matmul_finalize_routing",
    "grouped_matmul_swiglu_quant",
    "quant_batch_matmul",
    "quant_grouped_matmul_inplace_add",
    "quant_matmul_reduce_sum",
    "transpose_quant_batch_matmul",
]
