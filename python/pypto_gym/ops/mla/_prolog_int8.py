"""DeepSeek V3.2's prolog, with int8 queries and an int8 cache."""

import torch

import pypto

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.checks import check_slots
from ..._kernels.linear import project
from ..._kernels.norm import rms
from ..._kernels.prologs import write_slots
from ..._kernels.quantisation import int8_matmul, quantise_int8
from ..._kernels.rope import rotate_split
from ..._kernels.tensors import as_heads
from ..._operator import Arguments, Operator, Workload
from .._arguments import FP32, INT8, require_shape
from .._plain import formulas
from .._plain import prologs as paged
from .._plain.ties import excusing_ties
from .._results import new_result
from . import _plain_steps as plain
from ._shapes import cache_patterns, match_prolog, new_queries
from ._steps import finish_keys, finish_queries, first_half


@pypto.frontend.jit
def int8_prolog(
    x: Rows,
    w_dq: Fixed,
    w_uq: Fixed,
    w_uk: Fixed,
    w_dkv: Fixed,
    gamma_q: Fixed,
    gamma_kv: Fixed,
    cos: Rows,
    sin: Rows,
    w_uq_scale: Fixed,
    slot: Rows,
    kv_cache: Rows,
    kr_cache: Rows,
    kv_scale_cache: Rows,
    eps: float,
    cq8: Rows,
    sq: Rows,
    q_nope: Rows,
    q_rope: Rows,
) -> None:
    check_slots(slot, kv_cache.shape[0] * kv_cache.shape[1])
    cos, sin = first_half(cos), first_half(sin)
    cq8[:], sq[:] = quantise_int8(rms(project(x, w_dq), gamma_q, eps))
    q_nope[:], q_rope[:] = finish_queries(int8_matmul(cq8, sq, w_uq, w_uq_scale), w_uk, cos, sin)

    ckv, k_rope = finish_keys(project(x, w_dkv), gamma_kv, eps, rotate_split, cos, sin)
    codes, scales = quantise_int8(as_heads(ckv, kv_scale_cache.shape[-1]))
    write_slots(kv_cache, slot, pypto.reshape(codes, ckv.shape))
    write_slots(kv_scale_cache, slot, scales[..., 0])
    write_slots(kr_cache, slot, k_rope)


@pypto.custom_op("pypto_gym::mla_prolog_quant", mutates_args=["kv_cache", "kr_cache", "kv_scale_cache"])
def mla_prolog_quant(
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
    eps: float = 1e-5,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """`mla_prolog` with `cq` quantised to int8 for its matmul with `w_uq`, and with the rotary layout split.

    `ckv` is quantised to int8 in `G` equal groups of channels. It, its scales and `k_rope` go to the caches.

    Args:
        x, w_dq, w_uk, w_dkv, gamma_q, gamma_kv, cos, sin: as for `mla_prolog`.
        w_uq: int8 [Rq, N*(Dn+R)]. Each head's `qn` columns are followed by its `qr` columns.
        w_uq_scale: fp32 [N*(Dn+R), 1].
        slot: int [T].
        kv_cache, kv_scale_cache: int8 [nb, P, 1, C] and fp32 [nb, P, 1, G]. Written at `slot`.
        kr_cache: float [nb, P, 1, R]. Written at `slot`.

    Returns:
        cq8, sq: int8 [T, Rq] and fp32 [T, 1]. The codes and scales of `cq`.
        q_nope, q_rope: [T, N, C] and [T, N, R], in the dtype of `x`.
    """
    given = x, w_dq, w_uq, w_uk, w_dkv, gamma_q, gamma_kv, cos, sin
    size = match_prolog(
        *given,
        up=INT8,
        w_uq_scale=(w_uq_scale, "N*(Dn+R) 1", FP32),
        **cache_patterns(slot, kv_cache, kr_cache, INT8),
        kv_scale_cache=(kv_scale_cache, "nb P 1 G", FP32),
    )
    require_shape(size["G"] > 0 and size["C"] % size["G"] == 0, "the scales must cut C into equal groups")
    results = new_result(w_uq, [size["T"], size["Rq"]]), new_result(w_uq_scale, [size["T"], 1]), *new_queries(x, size)
    int8_prolog(*given, w_uq_scale, slot, kv_cache, kr_cache, kv_scale_cache, eps, *results)
    return results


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
    eps: float = 1e-5,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    ckv, k_rope = plain.keys(x.float() @ w_dkv.float(), gamma_kv, eps, cos, sin, "split")
    codes, scales = formulas.quantise_int8(ckv.unflatten(1, (kv_scale_cache.shape[-1], -1)))
    for cache, rows in ((kv_cache, codes), (kr_cache, k_rope), (kv_scale_cache, scales)):
        paged.write_slots(cache, slot, rows.flatten(1))
    cq8, sq = formulas.quantise_int8(formulas.rms(x.float() @ w_dq.float(), gamma_q, eps))
    return cq8, sq, *plain.queries(formulas.int8_matmul(cq8, sq, w_uq, w_uq_scale), w_uk, cos, sin, x.dtype)


def arguments(sizes: plain.Sizes) -> Arguments:
    x, w_dq, w_uq, *others = sizes.arguments()
    codes, scale = formulas.quantise_int8(w_uq.T)
    pages = sizes.pages, sizes.page_size
    return (
        *(x, w_dq, codes.T.contiguous(), *others, scale),
        paged.random_slots(sizes.tokens, *pages),
        paged.unused_cache(*pages, sizes.rank, torch.int8),
        paged.unused_cache(*pages, sizes.rope),
        paged.unused_cache(*pages, 4, torch.float32),
    )


def example(tokens: int = plain.SMALL.tokens) -> Arguments:
    return arguments(plain.SMALL._replace(tokens=tokens))


def workload() -> Workload:
    return Workload(arguments(plain.V32), f"{plain.V32.tokens} tokens", plain.V32.flops)


COMPARE = excusing_ties(1e-4, 2e-2)
OPERATORS = [
    Operator("deepseek_v32_exp", "mla_prolog_quant", mla_prolog_quant, reference, example, workload, compare=COMPARE)
]
