"""Attention for a prompt: causal, on a padded batch."""

import torch
import torch.nn.functional as F

import pypto

from ..._kernels.flash_attention import flash_attention
from ..._operator import Arguments, Operator, Workload
from .._arguments import INDICES
from .._attention_arguments import match_heads, scale_for
from .._plain import dense_attention as plain
from .._plain import inputs
from .._results import new_result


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
    o = new_result(q, q.shape)
    flash_attention(q, k, v, o, scale_for(size["D"], scale), causal, q_len, kv_len)
    return o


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
        offset = keys.sum(-1, keepdim=True) - queries.sum(-2, keepdim=True)
        seen = seen & (torch.arange(k.shape[2]) <= torch.arange(q.shape[2])[:, None] + offset)
    z = plain.scores(plain.cleared(q, q_len), plain.cleared(k, kv_len), scale).where(seen, -torch.inf)
    return plain.forward(z, plain.cleared(v, kv_len))[0].to(q.dtype)


def example() -> Arguments:
    q, (k, v) = inputs.normal(3, 4, 203, 20), inputs.normal(2, 3, 2, 291, 20)
    q_len, kv_len = inputs.indices([203, 2, 9]), inputs.indices([285, 5, 4])
    q, k, v = (x.where(plain.within(x, lengths), torch.nan) for x, lengths in ((q, q_len), (k, kv_len), (v, kv_len)))
    return q, k, v, True, q_len, kv_len


def workload() -> Workload:
    heads, kv_heads, length, width = 32, 8, 1024, 128
    return Workload(
        (inputs.normal(1, heads, length, width), *inputs.normal(2, 1, kv_heads, length, width)),
        f"{length} tokens, {heads}/{kv_heads} heads of {width}",
        2 * heads * length * (length + 1) * width,
        peer=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
    )


OPERATORS = [
    Operator("experimental/attention", "pfa_flash_attention", pfa_flash_attention, reference, example, workload)
]
