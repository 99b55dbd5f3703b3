"""DeepSeek V3.2's two prologs in one call."""

import torch

import pypto

from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, INT8
from .._plain import prologs as paged
from ..sparse_attention import _indexer_prolog as indexer
from . import _plain_steps as plain
from . import _prolog_int8 as latent


@pypto.custom_op(
    "pypto_gym::mla_indexer_prolog_quant",
    mutates_args=["kv_cache", "kr_cache", "kv_scale_cache", "k_cache", "k_scale_cache"],
)
def mla_indexer_prolog_quant(
    x: torch.Tensor,
    w_dq: torch.Tensor,
    w_uq: torch.Tensor,
    w_uk: torch.Tensor,
    w_dkv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    w_uq_scale: torch.Tensor,
    slot: torch.Tensor,
    kv_cache: torch.Tensor,
    kr_cache: torch.Tensor,
    kv_scale_cache: torch.Tensor,
    w_qb: torch.Tensor,
    w_qb_scale: torch.Tensor,
    w_k: torch.Tensor,
    w_weights: torch.Tensor,
    gamma: torch.Tensor,
    beta: torch.Tensor,
    hadamard: torch.Tensor,
    k_cache: torch.Tensor,
    k_scale_cache: torch.Tensor,
    eps: float = 1e-5,
    layer_norm_eps: float = 1e-6,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """`mla_prolog_quant`, and then `lightning_indexer_prolog_quant` on its `cq8` and `sq`.

    Args:
        x, w_dq, w_uq, w_uk, w_dkv, gamma_q, gamma_kv, cos, sin, w_uq_scale, slot: as for `mla_prolog_quant`.
        w_qb, w_qb_scale, w_k, w_weights, gamma, beta, hadamard: as for `lightning_indexer_prolog_quant`.
        kv_cache, kr_cache, kv_scale_cache, k_cache, k_scale_cache: as for those two, with the same `nb` and `P`.

    Returns:
        cq8, sq, q_nope, q_rope: of `mla_prolog_quant`.
        q, q_scale, weights: of `lightning_indexer_prolog_quant`.
    """
    parameters = w_qb, w_qb_scale, w_k, w_weights, gamma, beta
    # The second half must not refuse its arguments after the first has written its caches.
    indexer.match_indexer(
        *(*parameters, hadamard, k_cache, k_scale_cache),
        w_dq=(w_dq, "H Rq", FLOATS),
        cos=(cos, "T R", FLOATS),
        kv_cache=(kv_cache, "nb P 1 C", INT8),
    )
    cq8, sq, q_nope, q_rope = latent.mla_prolog_quant(
        x,
        w_dq,
        w_uq,
        w_uk,
        w_dkv,
        gamma_q,
        gamma_kv,
        cos,
        sin,
        w_uq_scale,
        slot,
        kv_cache,
        kr_cache,
        kv_scale_cache,
        eps,
    )
    indexed = indexer.lightning_indexer_prolog_quant(
        x, cq8, sq, *parameters, cos, sin, hadamard, slot, k_cache, k_scale_cache, layer_norm_eps
    )
    return cq8, sq, q_nope, q_rope, *indexed


def reference(
    x: torch.Tensor,
    w_dq: torch.Tensor,
    w_uq: torch.Tensor,
    w_uk: torch.Tensor,
    w_dkv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    w_uq_scale: torch.Tensor,
    slot: torch.Tensor,
    kv_cache: torch.Tensor,
    kr_cache: torch.Tensor,
    kv_scale_cache: torch.Tensor,
    w_qb: torch.Tensor,
    w_qb_scale: torch.Tensor,
    w_k: torch.Tensor,
    w_weights: torch.Tensor,
    gamma: torch.Tensor,
    beta: torch.Tensor,
    hadamard: torch.Tensor,
    k_cache: torch.Tensor,
    k_scale_cache: torch.Tensor,
    eps: float = 1e-5,
    layer_norm_eps: float = 1e-6,
) -> tuple[torch.Tensor, ...]:
    given = x, w_dq, w_uq, w_uk, w_dkv, gamma_q, gamma_kv, cos, sin
    cq8, sq, q_nope, q_rope = latent.reference(*given, w_uq_scale, slot, kv_cache, kr_cache, kv_scale_cache, eps)
    parameters = w_qb, w_qb_scale, w_k, w_weights, gamma, beta
    indexed = indexer.reference(
        x, cq8, sq, *parameters, cos, sin, hadamard, slot, k_cache, k_scale_cache, layer_norm_eps
    )
    return cq8, sq, q_nope, q_rope, *indexed


def arguments(sizes: plain.Sizes, heads: int, width: int) -> Arguments:
    return (
        *latent.arguments(sizes),
        *indexer.parameters(sizes.hidden, sizes.query_rank, heads, width),
        paged.hadamard(width),
        *indexer.caches(sizes.pages, sizes.page_size, width),
    )


def example(tokens: int = plain.SMALL.tokens) -> Arguments:
    return arguments(plain.SMALL._replace(tokens=tokens), heads=5, width=32)


def workload() -> Workload:
    sizes = plain.V32
    flops = sizes.flops + indexer.flops(sizes.tokens, sizes.hidden, sizes.query_rank, 64, 128)
    return Workload(arguments(sizes, 64, 128), f"{sizes.tokens} tokens", flops)


OPERATORS = [
    Operator(
        "deepseek_v32_exp",
        "mla_indexer_prolog_quant",
        mla_indexer_prolog_quant,
        reference,
        example,
        workload,
        compare=latent.COMPARE,
    )
]
