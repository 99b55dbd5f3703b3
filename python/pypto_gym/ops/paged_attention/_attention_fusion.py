"""A step of GLM-4.5's decode, from the residual stream up to the output projection."""

from collections.abc import Sequence
from typing import Any

import torch

import pypto

from ..._kernels.annotations import Batches, Rows
from ..._kernels.checks import check_pages, check_slots
from ..._kernels.flash_decoding import paged_flash_decode
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, INDICES, match, require_shape
from .._attention_arguments import scale_for
from .._plain import inputs
from .._results import new_result
from . import _attention, _attention_pre_quant
from . import _plain_cache as plain


@pypto.frontend.jit
def append(k: Rows, v: Rows, k_cache: Rows, v_cache: Rows, block_table: Batches, kv_len: Rows, slot: Rows) -> None:
    pages, page_size = k_cache.shape[:2]
    # Attention would refuse the table too late, with the caches already written.
    check_pages(block_table, kv_len, pages, page_size)
    check_slots(slot, pages * page_size)
    for sequence in pypto.loop(slot.shape[0]):
        at = divmod(slot[sequence], page_size)
        k_cache[at], v_cache[at] = k[sequence], v[sequence]


@pypto.custom_op("pypto_gym::attention_fusion", mutates_args=["k_cache", "v_cache"])
def attention_fusion(
    x: torch.Tensor,
    residual: torch.Tensor | None,
    w: torch.Tensor,
    b: torch.Tensor,
    inv_scale: torch.Tensor,
    offset: torch.Tensor,
    weight: torch.Tensor,
    qbias: torch.Tensor,
    deq: torch.Tensor,
    wq: torch.Tensor,
    bq: torch.Tensor,
    wk: torch.Tensor,
    bk: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    kv_len: torch.Tensor,
    slot: torch.Tensor,
    eps: float = 1e-5,
    scale: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Runs `attention_pre_quant` on a token of each sequence, writes `k` and `v` to the caches, and runs `attention`.

    Args:
        x, residual, w, b, inv_scale, offset, weight, qbias, deq, wq, bq, wk, bk, cos, sin: As for
            `attention_pre_quant`, with `T = B`.
        k_cache, v_cache: float [pages, P, Nk, D]. Written in place.
        block_table: int [B, max_pages].
        kv_len: int [B]. It counts the new token.
        slot: int [B]. Where the new token goes, as `page * P + position`.
        scale: By default `D ** -0.5`.

    Returns:
        o: [B, N, D], in the dtype of `x`.
        r: `x + residual`.
    """
    size = match(
        x=(x, "B H", FLOATS),
        wk=(wk, "D", FLOATS),
        k_cache=(k_cache, "pages P Nk D", FLOATS),
        v_cache=(v_cache, "pages P Nk D", FLOATS),
        block_table=(block_table, "B max_pages", INDICES),
        kv_len=(kv_len, "B", INDICES),
        slot=(slot, "B", INDICES),
    )
    require_shape(size["P"] > 0, "a page must have at least one position")
    tensors = x, residual, w, b, inv_scale, offset, weight, qbias, deq, wq, bq, wk, bk, cos, sin
    q, k, v, r = _attention_pre_quant.projected(tensors, eps, size["Nk"])
    o, scale = new_result(q, q.shape), scale_for(size["D"], scale)
    append(k, v, k_cache, v_cache, block_table, kv_len, slot)
    paged_flash_decode(q, k_cache.transpose(1, 2), v_cache.transpose(1, 2), block_table, kv_len, scale, o)
    return o, r


def _appended(
    tensors: Arguments, k_cache: torch.Tensor, v_cache: torch.Tensor, slot: torch.Tensor, eps: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Writes the caches, and returns `q` and `r`."""
    _, page_size, kv_heads, width = k_cache.shape
    given: Arguments = *tensors, eps, kv_heads
    q, k, v, r = _attention_pre_quant.reference(*given)
    for cache, new in ((k_cache, k), (v_cache, v)):
        cache[slot // page_size, slot % page_size] = new.unflatten(1, (kv_heads, width)).to(cache.dtype)
    return q.unflatten(1, (-1, width)), r


def reference(
    x: torch.Tensor,
    residual: torch.Tensor | None,
    w: torch.Tensor,
    b: torch.Tensor,
    inv_scale: torch.Tensor,
    offset: torch.Tensor,
    weight: torch.Tensor,
    qbias: torch.Tensor,
    deq: torch.Tensor,
    wq: torch.Tensor,
    bq: torch.Tensor,
    wk: torch.Tensor,
    bk: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    kv_len: torch.Tensor,
    slot: torch.Tensor,
    eps: float = 1e-5,
    scale: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    tensors = x, residual, w, b, inv_scale, offset, weight, qbias, deq, wq, bq, wk, bk, cos, sin
    q, r = _appended(tensors, k_cache, v_cache, slot, eps)
    return _attention.reference(q, k_cache, v_cache, block_table, kv_len, scale), r


def arguments(
    lengths: Sequence[int], hidden: int = 203, heads: int = 6, kv_heads: int = 2, width: int = 20
) -> Arguments:
    _, k_cache, v_cache, block_table, kv_len = _attention.arguments(lengths, heads, kv_heads, width)
    slot = inputs.slots_of(block_table, kv_len[:, None] - 1, k_cache.shape[1]).flatten().int()
    tensors = _attention_pre_quant.arguments(len(lengths), hidden, heads, kv_heads, width)
    return *tensors, k_cache, v_cache, block_table, kv_len, slot


def example() -> Arguments:
    return arguments([1100, 1, 129, 128, 203])


def workload() -> Workload:
    batch, length, hidden, heads, width = 8, 16384, 5120, 12, 128

    def baseline(*given: Any) -> tuple[torch.Tensor, torch.Tensor]:
        k_cache, v_cache, _, _, slot = given[15:]
        q, r = _appended(given[:15], k_cache, v_cache, slot, 1e-5)
        return plain.fused(q, plain.in_order(k_cache, batch), plain.in_order(v_cache, batch)), r

    return Workload(
        arguments([length] * batch, hidden, heads, 1, width),
        f"{batch} x {length} keys, {heads}/1 heads of {width}, from {hidden}",
        batch * width * (4 * length * heads + 2 * hidden * (heads + 2)),
        peer=baseline,
    )


# An activation or a query that lies halfway between two codes may go to either.
OPERATORS = [Operator("glm_v4_5", "attention_fusion", attention_fusion, reference, example, workload, 5e-3)]
