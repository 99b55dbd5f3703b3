"""The second half of experts in MXFP8, added to their tokens' rows."""

import torch

import pypto

from ..._kernels.annotations import Rows
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, FP32, INDICES, match, require
from .._plain import inputs
from . import _gmm_mxfp8
from ._plain_operands import dequantised_groups, grouped_matmul, random_groups


@pypto.frontend.jit
def add_to_tokens(
    results: Rows,
    logit: Rows,
    row_index: Rows,
    out: Rows,
    shared_weight: float,
    offset: pypto.SymbolicScalar,
    shared: Rows = None,
) -> None:
    pypto.check((row_index >= 0) & (row_index < out.shape[0]), "a row_index is out of range")
    pypto.index_add_(out, 0, row_index, results * fp32(logit[:, None]))
    if shared is not None:
        out[offset : offset + shared.shape[0]] += shared_weight * fp32(shared)


@pypto.custom_op("pypto_gym::grouped_matmul_finalize_routing", mutates_args=["out"], returns_args=["out"])
def grouped_matmul_finalize_routing(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    group_list: torch.Tensor,
    logit: torch.Tensor,
    row_index: torch.Tensor,
    out: torch.Tensor,
    shared: torch.Tensor | None = None,
    shared_weight: float = 1.0,
    offset: int = 0,
    transposed: bool = False,
) -> None:
    """Adds `logit[t]` times row `t` of `gmm_mxfp8(...)` to `out[row_index[t]]`, for each `t`.

    It also adds `shared_weight * shared` to the rows of `out` from `offset` on.

    Args:
        a, b, group_list, a_scale, transposed: As for `gmm_mxfp8`.
        b_scale: Likewise, or without its first dim, for all groups alike.
        logit: float [M].
        row_index: int32 or int64 [M]. A row may be named many times.
        out: fp32 [B, N].
        shared: float [Bs, N], or None. It must fit in `out`.

    Returns:
        out: itself.
    """
    if b_scale.dim() == 3:
        b_scale = b_scale.expand(*b.shape[:1], *b_scale.shape)
    results = _gmm_mxfp8.gmm_mxfp8(a, b, a_scale, b_scale, group_list, transposed)
    size = match(
        results=(results, "M N", FP32),
        logit=(logit, "M", FLOATS),
        row_index=(row_index, "M", INDICES),
        out=(out, "B N", FP32),
        shared=(shared, "Bs N", FLOATS),
    )
    require(shared is None or 0 <= offset <= size["B"] - size["Bs"], "'shared' must fit in 'out' from 'offset' on")
    add_to_tokens(results, logit, row_index, out, float(shared_weight), offset, shared)


def finalise(
    results: torch.Tensor,
    logit: torch.Tensor,
    row_index: torch.Tensor,
    out: torch.Tensor,
    shared: torch.Tensor | None = None,
    shared_weight: float = 1.0,
    offset: int = 0,
) -> torch.Tensor:
    if shared is not None:
        out[offset : offset + len(shared)].add_(shared, alpha=shared_weight)
    return out.index_add_(0, row_index, results * logit[:, None])


def reference(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    group_list: torch.Tensor,
    logit: torch.Tensor,
    row_index: torch.Tensor,
    out: torch.Tensor,
    shared: torch.Tensor | None = None,
    shared_weight: float = 1.0,
    offset: int = 0,
    transposed: bool = False,
) -> torch.Tensor:
    results = _gmm_mxfp8.reference(a, b, a_scale, b_scale, group_list, transposed)
    return finalise(results, logit, row_index, out, shared, shared_weight, offset)


def random_routing(rows: int, tokens: int, columns: int, shared_rows: int) -> Arguments:
    routing = torch.rand(rows), torch.randint(tokens, (rows,)), torch.randn(tokens, columns)
    return *routing, inputs.normal(shared_rows, columns), 0.75, tokens - shared_rows - 2


def example() -> Arguments:
    return *_gmm_mxfp8.example(), *random_routing(40, 13, 150, 7)


def workload() -> Workload:
    operands, routing = random_groups([21, 27], 6144, 4096), random_routing(48, 128, 4096, 64)
    dequantised = dequantised_groups(*operands)
    return Workload(
        (*operands, *routing),
        "2 groups of about 24 rows, 6144 to 4096",
        2 * 48 * 6144 * 4096,
        rivals={"fp32 dequantised": lambda: finalise(grouped_matmul(*dequantised), *routing)},
    )


NAME = "grouped_matmul_finalize_routing"
OPERATORS = [Operator("experimental/matmul", NAME, grouped_matmul_finalize_routing, reference, example, workload, 2e-5)]
