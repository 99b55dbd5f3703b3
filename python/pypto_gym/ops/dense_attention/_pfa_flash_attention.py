"""Attention for a prompt: causal, on a padded batch."""

from typing import Any

import torch
import torch.nn.functional as F

import pypto
from pypto import Tensor

from ..._arguments import FLOATS, INDICES
from ..._attention_arguments import match_heads, new_gradients, new_results, scale_for
from ..._operator import Arguments, Operator, Workload
from ..._plain import dense_attention as plain
from ..._plain import inputs
from ..._tiles.annotations import Rows
from ..._tiles.dense_attention import Causal, Heads, PaddedBatch, Pattern, length_of


def prompts(
    q: Tensor, k: Tensor, v: Tensor, scale: Any, causal: bool, q_len: Tensor | None, kv_len: Tensor | None
) -> PaddedBatch:
    def pattern_of(sequence: Any, _head: Any) -> Pattern:
        return Causal(length_of(k, kv_len, sequence) - length_of(q, q_len, sequence)) if causal else Pattern()

    return PaddedBatch(q, k, v, scale, pattern_of, q_len, kv_len)


@pypto.frontend.jit
def forward(
    q: Heads,
    k: Heads,
    v: Heads,
    o: Heads,
    peak: Heads,
    total: Heads,
    scale: float,
    causal: bool,
    q_len: Rows = None,
    kv_len: Rows = None,
) -> None:
    prompts(q, k, v, scale, causal, q_len, kv_len).forward(o, peak, total)


@pypto.frontend.jit
def backward(
    q: Heads,
    k: Heads,
    v: Heads,
    do: Heads,
    o: Heads,
    peak: Heads,
    total: Heads,
    dq: Heads,
    dk: Heads,
    dv: Heads,
    scale: float,
    causal: bool,
    q_len: Rows = None,
    kv_len: Rows = None,
) -> None:
    prompts(q, k, v, scale, causal, q_len, kv_len).backward(do, o, peak, total, dq, dk, dv)


@pypto.custom_op("pypto_gym::pfa_flash_attention")
def pfa_flash_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = True,
    q_len: torch.Tensor | None = None,
    kv_len: torch.Tensor | None = None,
    scale: float | None = None,
) -> torch.Tensor:
    """`softmax(scale * q @ kᵀ) @ v`. If `causal`, query `i` sees the keys up to `kv_len - q_len + i`.

    Args:
        q: float [B, N, S, D].
        k, v: float [B, Nk, L, D]. Each head serves `N / Nk` neighbouring heads of `q`.
        q_len, kv_len: int [B], or None for `S` and `L`. What lies past them is not read.
        scale: By default `D ** -0.5`.

    Returns:
        o: like `q`. Zeros past `q_len`, and for a row that sees no key.
    """
    size = match_heads(q, k, v, q_len=(q_len, "B", INDICES), kv_len=(kv_len, "B", INDICES))
    results = new_results(q)
    forward(q, k, v, *results, scale_for(size["D"], scale), causal, q_len, kv_len)
    return results[0]


@pypto.custom_op("pypto_gym::pfa_flash_attention_grad")
def pfa_flash_attention_grad(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    do: torch.Tensor,
    causal: bool,
    q_len: torch.Tensor | None,
    kv_len: torch.Tensor | None,
    scale: float | None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Runs the forward pass again, since that returns no statistics."""
    size = match_heads(q, k, v, do=(do, "B N S D", FLOATS), q_len=(q_len, "B", INDICES), kv_len=(kv_len, "B", INDICES))
    options = scale_for(size["D"], scale), causal, q_len, kv_len
    results, gradients = new_results(q), new_gradients(q, k, v)
    forward(q, k, v, *results, *options)
    backward(q, k, v, do, *results, *gradients, *options)
    return gradients


def _save(ctx: Any, inputs: Arguments, output: torch.Tensor) -> None:
    q, k, v, ctx.causal, q_len, kv_len, ctx.scale = inputs
    ctx.save_for_backward(q, k, v, q_len, kv_len)


def _differentiate(ctx: Any, do: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    q, k, v, q_len, kv_len = ctx.saved_tensors
    return *pfa_flash_attention_grad(q, k, v, do, ctx.causal, q_len, kv_len, ctx.scale), *[None] * 4


pfa_flash_attention.register_autograd(_differentiate, setup_context=_save)


def reference(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = True,
    q_len: torch.Tensor | None = None,
    kv_len: torch.Tensor | None = None,
    scale: float | None = None,
) -> torch.Tensor:
    queries, keys = plain.within(q, q_len), plain.within(k, kv_len).mT
    seen = queries & keys
    if causal:
        lead = keys.sum(-1, keepdim=True) - queries.sum(-2, keepdim=True)
        seen = seen & (torch.arange(k.shape[2]) <= torch.arange(q.shape[2])[:, None] + lead)
    z = plain.scores(plain.cleared(q, q_len), plain.cleared(k, kv_len), scale).where(seen, -torch.inf)
    return plain.forward(z, plain.cleared(v, kv_len))[0].to(q.dtype)


def example() -> Arguments:
    q, (k, v) = inputs.normal(3, 4, 203, 20), inputs.normal(2, 3, 2, 291, 20)
    q_len, kv_len = inputs.indices([203, 2, 9]), inputs.indices([285, 5, 4])
    q, k, v = (x.where(plain.within(x, lengths), torch.nan) for x, lengths in ((q, q_len), (k, kv_len), (v, kv_len)))
    return q, k, v, True, q_len, kv_len


def workload() -> Workload:
    heads, shared_heads, length, width = 32, 8, 1024, 128
    return Workload(
        (inputs.normal(1, heads, length, width), *inputs.normal(2, 1, shared_heads, length, width)),
        f"{length} tokens, {heads}/{shared_heads} heads of {width}",
        2 * heads * length * (length + 1) * width,
        peer=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
    )


OPERATORS = [
    Operator("experimental/attention", "pfa_flash_attention", pfa_flash_attention, reference, example, workload)
]
