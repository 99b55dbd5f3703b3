"""The queries, keys and head weights of DeepSeek V3.2's indexer."""

from typing import Any

import torch
import torch.nn.functional as F

import pypto
from pypto import Tensor

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.checks import check_slots
from ..._kernels.linear import project
from ..._kernels.norm import rms
from ..._kernels.prologs import hadamard_quantise, head_weights, indexer_queries, write_slots
from ..._kernels.rope import rotate_leading
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, FP32, INDICES, INT8, match, require_rotary_width, require_shape
from .._plain import formulas, inputs
from .._plain import prologs as plain
from .._results import new_result


@pypto.frontend.jit
def indexer_prolog(
    x: Rows,
    cq8: Rows,
    sq: Rows,
    w_qb: Fixed,
    w_qb_scale: Fixed,
    w_k: Fixed,
    w_weights: Fixed,
    gamma: Fixed,
    beta: Fixed,
    cos: Rows,
    sin: Rows,
    hadamard: Fixed,
    slot: Rows,
    k_cache: Rows,
    k_scale_cache: Rows,
    eps: float,
    q: Rows,
    q_scale: Rows,
    weights: Rows,
) -> None:
    check_slots(slot, k_cache.shape[0] * k_cache.shape[1])
    rotary = cos.shape[1]

    def rotate(heads: Tensor) -> Tensor:
        return rotate_leading(heads, cos[:, None, : rotary // 2], sin[:, None, : rotary // 2], rotary)

    q[:], q_scale[:] = indexer_queries(cq8, sq, w_qb, w_qb_scale, rotate, hadamard)
    weights[:] = head_weights(x, w_weights, w_k.shape[1])

    keys = project(x, w_k)
    keys = rms(keys - pypto.mean(keys, -1, keepdim=True), gamma, eps) + fp32(beta)
    codes, scale = hadamard_quantise(rotate(keys[:, None])[:, 0], hadamard)
    write_slots(k_cache, slot, codes)
    write_slots(k_scale_cache, slot, scale)


def match_indexer(
    w_qb: torch.Tensor,
    w_qb_scale: torch.Tensor,
    w_k: torch.Tensor,
    w_weights: torch.Tensor,
    gamma: torch.Tensor,
    beta: torch.Tensor,
    hadamard: torch.Tensor,
    k_cache: torch.Tensor,
    k_scale_cache: torch.Tensor,
    **others: Any,
) -> dict[str, Any]:
    """Checks the indexer's own tensors. `others` go to `match` with them, and must give the rotary width `R`."""
    size = match(
        **others,
        w_qb=(w_qb, "Rq Ni*Di", INT8),
        w_qb_scale=(w_qb_scale, "Ni*Di 1", FP32),
        w_k=(w_k, "H Di", FLOATS),
        w_weights=(w_weights, "H Ni", FLOATS),
        gamma=(gamma, "Di", FLOATS),
        beta=(beta, "Di", FLOATS),
        hadamard=(hadamard, "Di Di", FLOATS),
        k_cache=(k_cache, "nb P 1 Di", INT8),
        k_scale_cache=(k_scale_cache, "nb P 1 1", FLOATS),
    )
    require_shape(size["Ni*Di"] == size["Ni"] * size["Di"] > 0, "'w_qb' must have Di columns for each of Ni heads")
    require_rotary_width(size["R"], size["Di"])
    return size


@pypto.custom_op("pypto_gym::lightning_indexer_prolog_quant", mutates_args=["k_cache", "k_scale_cache"])
def lightning_indexer_prolog_quant(
    x: torch.Tensor,
    cq8: torch.Tensor,
    sq: torch.Tensor,
    w_qb: torch.Tensor,
    w_qb_scale: torch.Tensor,
    w_k: torch.Tensor,
    w_weights: torch.Tensor,
    gamma: torch.Tensor,
    beta: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    hadamard: torch.Tensor,
    slot: torch.Tensor,
    k_cache: torch.Tensor,
    k_scale_cache: torch.Tensor,
    eps: float = 1e-6,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Prepares what `lightning_indexer_quant` reads.

    The queries are the `Ni` heads of the int8 matmul `cq8 @ w_qb`, and the key is `layer_norm(x @ w_k, gamma, beta)`.
    Each is rotated in its first `R` channels (layout half), multiplied by `hadamard`, and quantised to int8.
    The key and its scale go to the caches.

    Args:
        x: float [T, H].
        cq8, sq: int8 [T, Rq] and fp32 [T, 1]. From `mla_prolog_quant`.
        w_qb, w_qb_scale: int8 [Rq, Ni*Di] and fp32 [Ni*Di, 1].
        w_k: float [H, Di].
        w_weights: float [H, Ni].
        gamma, beta: float [Di].
        cos, sin: float [T, R].
        hadamard: float [Di, Di].
        slot: int [T].
        k_cache, k_scale_cache: int8 [nb, P, 1, Di] and float [nb, P, 1, 1]. Written at `slot`.

    Returns:
        q, q_scale: int8 [T, Ni, Di] and fp16 [T, Ni, 1].
        weights: fp16 [T, Ni]. `x @ w_weights / sqrt(Ni * Di)`.
    """
    size = match_indexer(
        *(w_qb, w_qb_scale, w_k, w_weights, gamma, beta, hadamard, k_cache, k_scale_cache),
        x=(x, "T H", FLOATS),
        cq8=(cq8, "T Rq", INT8),
        sq=(sq, "T 1", FP32),
        cos=(cos, "T R", FLOATS),
        sin=(sin, "T R", FLOATS),
        slot=(slot, "T", INDICES),
    )
    q = new_result(cq8, [size["T"], size["Ni"], size["Di"]])
    q_scale = new_result(x, [size["T"], size["Ni"], 1], torch.float16)
    weights = new_result(x, [size["T"], size["Ni"]], torch.float16)
    parameters = w_qb, w_qb_scale, w_k, w_weights, gamma, beta
    indexer_prolog(x, cq8, sq, *parameters, cos, sin, hadamard, slot, k_cache, k_scale_cache, eps, q, q_scale, weights)
    return q, q_scale, weights


def reference(
    x: torch.Tensor,
    cq8: torch.Tensor,
    sq: torch.Tensor,
    w_qb: torch.Tensor,
    w_qb_scale: torch.Tensor,
    w_k: torch.Tensor,
    w_weights: torch.Tensor,
    gamma: torch.Tensor,
    beta: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    hadamard: torch.Tensor,
    slot: torch.Tensor,
    k_cache: torch.Tensor,
    k_scale_cache: torch.Tensor,
    eps: float = 1e-6,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    width, rotary = len(gamma), cos.shape[1]
    queries = formulas.int8_matmul(cq8, sq, w_qb, w_qb_scale).unflatten(1, (-1, width))
    keys = F.layer_norm(x.float() @ w_k.float(), [width], gamma.float(), beta.float(), eps)
    heads = torch.cat([queries, keys[:, None]], 1)
    tables = cos[:, None, : rotary // 2], sin[:, None, : rotary // 2]
    formulas.rotate_in_place(heads[..., :rotary], *tables, "half")
    codes, scale = formulas.quantise_int8(heads @ hadamard.float())
    plain.write_slots(k_cache, slot, codes[:, -1])
    plain.write_slots(k_scale_cache, slot, scale[:, -1])
    return codes[:, :-1], scale[:, :-1].half(), plain.head_weights(x, w_weights, width)


def parameters(hidden: int, rank: int, heads: int, width: int) -> Arguments:
    """From `w_qb` to `beta`."""
    w_qb, scale = inputs.int8_weights(rank, heads * width)
    w_k, w_weights = inputs.weights(hidden, width), inputs.weights(hidden, heads)
    return w_qb, scale[:, None], w_k, w_weights, inputs.gain(width), inputs.normal(width)


def caches(pages: int, page_size: int, width: int) -> Arguments:
    return plain.unused_cache(pages, page_size, width, torch.int8), plain.unused_cache(pages, page_size, 1, torch.half)


def arguments(tokens: int, hidden: int, rank: int, heads: int, width: int, rotary: int, page_size: int) -> Arguments:
    pages = tokens // page_size + 2
    return (
        inputs.normal(tokens, hidden),
        *formulas.quantise_int8(torch.randn(tokens, rank)),
        *parameters(hidden, rank, heads, width),
        *inputs.rotary_tables(tokens, width=rotary),
        plain.hadamard(width),
        plain.random_slots(tokens, pages, page_size),
        *caches(pages, page_size, width),
    )


def example(tokens: int = 37) -> Arguments:
    return arguments(tokens, hidden=203, rank=75, heads=5, width=32, rotary=12, page_size=12)


def flops(tokens: int, hidden: int, rank: int, heads: int, width: int) -> int:
    return 2 * tokens * (rank * heads * width + hidden * (width + heads) + (heads + 1) * width * width)


def workload() -> Workload:
    sizes = 8, 7168, 1536, 64, 128
    return Workload(arguments(*sizes, rotary=64, page_size=128), "8 tokens", flops(*sizes))


OPERATORS = [
    Operator(
        "deepseek_v32_exp",
        "lightning_indexer_prolog_quant",
        lightning_indexer_prolog_quant,
        reference,
        example,
        workload,
    )
]
