"""Quantised matmuls."""

from ._gmm_mxfp8 import gmm_mxfp8
from ._grouped_matmul_finalize_routing import grouped_matmul_finalize_routing
from ._grouped_matmul_swiglu_quant import grouped_matmul_swiglu_quant
from ._quant_batch_matmul import quant_batch_matmul
from ._quant_grouped_matmul_inplace_add import quant_grouped_matmul_inplace_add
from ._quant_matmul_reduce_sum import quant_matmul_reduce_sum
from ._transpose_quant_batch_matmul import transpose_quant_batch_matmul

__all__ = [
    "gmm_mxfp8",
    "grouped_matmul_finalize_routing",
    "grouped_matmul_swiglu_quant",
    "quant_batch_matmul",
    "quant_grouped_matmul_inplace_add",
    "quant_matmul_reduce_sum",
    "transpose_quant_batch_matmul",
]
