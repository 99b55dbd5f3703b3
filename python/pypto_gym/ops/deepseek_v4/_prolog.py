"""The queries and the one key head of DeepSeek V4, with float or int8 weights."""

from functools import partial
from typing import Any

import torch

import pypto

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.linear import project
from ..._kernels.norm import rms
from ..._kernels.quantisation import int8_matmul, quantise_int8
from ..._kernels.tensors import as_heads
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, FP32, INT8, Dtypes, match, require_rotary_width, require_shape
from .._plain import formulas, inputs
from .._plain.ties import excusing_ties
from ._plain_steps import rope
from ._steps import rotate_tail


@pypto.frontend.jit
def prolog(
    x: Rows,
    w_qa: Fixed,
    w_qb: Fixed,
    w_kv: Fixed,
    gamma_q: Fixed,
    gamma_kv: Fixed,
    cos: Rows,
    sin: Rows,
    eps: float,
    q: Rows,
    kv: Rows,
    qr: Rows,
    sq: Rows = None,
    w_qb_scale: Fixed = None,
) -> None:
    latent = rms(project(x, w_qa), gamma_q, eps)
    if w_qb_scale is None:
        qr[:] = latent
        queries = project(latent, w_qb)
    else:
        qr[:], sq[:] = quantise_int8(latent)
        queries = int8_matmul(qr, sq, w_qb, w_qb_scale)
    q[:] = rotate_tail(rms(as_heads(queries, q.shape[1]), None, eps), cos[:, None], sin[:, None])
    kv[:] = rotate_tail(rms(project(x, w_kv), gamma_kv, eps), cos, sin)


def new_results(given: Arguments, up: Dtypes, **others: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Checks the arguments, where `up` are the dtypes of `w_qb`, and allocates `q` and `kv`."""
    x, w_qa, w_qb, w_kv, gamma_q, gamma_kv, cos, sin = given
    size = match(
        x=(x, "T H", FLOATS),
        w_qa=(w_qa, "H Rq", FLOATS),
        w_qb=(w_qb, "Rq N*D", up),
        w_kv=(w_kv, "H D", FLOATS),
        gamma_q=(gamma_q, "Rq", FLOATS),
        gamma_kv=(gamma_kv, "D", FLOATS),
        cos=(cos, "T R", FLOATS),
        sin=(sin, "T R", FLOATS),
        **others,
    )
    columns, width = size["N*D"], size["D"]
    require_shape(columns >= width > 0 and columns % width == 0, "'w_qb' must have D columns for each head")
    require_rotary_width(size["R"], size["D"])
    return x.new_empty(size["T"], columns // width, width), x.new_empty(size["T"], width)


@pypto.custom_op("pypto_gym::mla_prolog_v4")
def mla_prolog_v4(
    x: torch.Tensor,
    w_qa: torch.Tensor,
    w_qb: torch.Tensor,
    w_kv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    eps: float = 1e-6,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """`qr = rms(x @ w_qa, gamma_q)`, `q = rope(rms(qr @ w_qb))` and `kv = rope(rms(x @ w_kv, gamma_kv))`.

    The norm of `q` is over each head, with no gain. `rope` rotates a head's last `R` channels, in the layout pair.

    Args:
        x: float [T, H].
        w_qa: float [H, Rq].
        w_qb: float [Rq, N*D].
        w_kv: float [H, D].
        gamma_q, gamma_kv: float [Rq] and [D].
        cos, sin: float [T, R]. Each entry stands twice in a row.

    Returns:
        q, kv, qr: [T, N, D], [T, D] and [T, Rq], in the dtype of `x`.
    """
    given = x, w_qa, w_qb, w_kv, gamma_q, gamma_kv, cos, sin
    results = *new_results(given, FLOATS), x.new_empty(x.shape[0], w_qa.shape[1])
    prolog(*given, eps, *results)
    return results


@pypto.custom_op("pypto_gym::mla_prolog_quant_v4")
def mla_prolog_quant_v4(
    x: torch.Tensor,
    w_qa: torch.Tensor,
    w_qb: torch.Tensor,
    w_kv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    w_qb_scale: torch.Tensor,
    eps: float = 1e-6,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """`mla_prolog_v4` with `qr` quantised to int8 for its matmul with `w_qb`.

    Args:
        x, w_qa, w_kv, gamma_q, gamma_kv, cos, sin: as for `mla_prolog_v4`.
        w_qb, w_qb_scale: int8 [Rq, N*D] and fp32 [N*D, 1].

    Returns:
        q, kv: [T, N, D] and [T, D], in the dtype of `x`.
        qr8, sq: int8 [T, Rq] and fp32 [T, 1]. The codes and scales of `qr`.
    """
    given = x, w_qa, w_qb, w_kv, gamma_q, gamma_kv, cos, sin
    q, kv = new_results(given, INT8, w_qb_scale=(w_qb_scale, "N*D 1", FP32))
    qr8, sq = w_qb.new_empty(x.shape[0], w_qa.shape[1]), w_qb_scale.new_empty(x.shape[0], 1)
    prolog(*given, eps, q, kv, qr8, sq, w_qb_scale)
    return q, kv, qr8, sq


def finished(
    projected: torch.Tensor, gamma: torch.Tensor | None, eps: float, cos: torch.Tensor, sin: torch.Tensor, width: int
) -> torch.Tensor:
    """[T, heads, width]."""
    return rope(formulas.rms(projected.unflatten(1, (-1, width)), gamma, eps), cos[:, None], sin[:, None])


def reference(
    x: torch.Tensor,
    w_qa: torch.Tensor,
    w_qb: torch.Tensor,
    w_kv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    eps: float = 1e-6,
) -> tuple[torch.Tensor, ...]:
    qr = formulas.rms(x.float() @ w_qa.float(), gamma_q, eps)
    q = finished(qr @ w_qb.float(), None, eps, cos, sin, len(gamma_kv))
    kv = finished(x.float() @ w_kv.float(), gamma_kv, eps, cos, sin, len(gamma_kv))[:, 0]
    return q.to(x.dtype), kv.to(x.dtype), qr.to(x.dtype)


def int8_reference(
    x: torch.Tensor,
    w_qa: torch.Tensor,
    w_qb: torch.Tensor,
    w_kv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    w_qb_scale: torch.Tensor,
    eps: float = 1e-6,
) -> tuple[torch.Tensor, ...]:
    qr8, sq = formulas.quantise_int8(formulas.rms(x.float() @ w_qa.float(), gamma_q, eps))
    q = finished(formulas.int8_matmul(qr8, sq, w_qb, w_qb_scale), None, eps, cos, sin, len(gamma_kv))
    kv = finished(x.float() @ w_kv.float(), gamma_kv, eps, cos, sin, len(gamma_kv))[:, 0]
    return q.to(x.dtype), kv.to(x.dtype), qr8, sq


def arguments(int8: bool, tokens: int, hidden: int, rank: int, heads: int, width: int, rotary: int) -> Arguments:
    w_qb, *scales = inputs.int8_weights(rank, heads * width) if int8 else [inputs.weights(rank, heads * width)]
    return (
        *(inputs.normal(tokens, hidden), inputs.weights(hidden, rank), w_qb, inputs.weights(hidden, width)),
        *(inputs.gain(rank), inputs.gain(width)),
        *inputs.rotary_tables(tokens, width=rotary, layout="pair"),
        *(scale[:, None] for scale in scales),
    )


def example(int8: bool, tokens: int = 37) -> Arguments:
    return arguments(int8, tokens, hidden=203, rank=75, heads=3, width=44, rotary=12)


def workload(int8: bool) -> Workload:
    given = arguments(int8, 8, hidden=4096, rank=1024, heads=64, width=512, rotary=64)
    return Workload(given, "8 tokens", 2 * 8 * sum(weights.numel() for weights in given[1:4]))


OPERATORS = [
    Operator(
        "deepseek_v4", "mla_prolog_v4", mla_prolog_v4, reference, partial(example, False), partial(workload, False)
    ),
    Operator(
        "deepseek_v4",
        "mla_prolog_quant_v4",
        mla_prolog_quant_v4,
        int8_reference,
        partial(example, True),
        partial(workload, True),
        compare=excusing_ties(1e-4, 2e-2),
    ),
]
