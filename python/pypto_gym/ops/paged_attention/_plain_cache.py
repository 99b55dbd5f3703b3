"""Paged caches in plain PyTorch, for references, examples and baselines. A cache is [page, position, head, channel]."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from .._plain import dense_attention as plain
from .._plain import formulas, inputs


def gathered(cache: torch.Tensor, block_table: torch.Tensor, kv_len: torch.Tensor) -> torch.Tensor:
    """FP32 [batch, head, position, channel], with zeros past each length."""
    pages = block_table.clamp(0, cache.shape[0] - 1)
    return plain.cleared(cache.float()[pages].flatten(1, 2).transpose(1, 2), kv_len)


def causal(z: torch.Tensor, kv_len: torch.Tensor) -> torch.Tensor:
    """Hides the scores [batch, head, query, key] of the keys after each query, which are a sequence's last tokens."""
    queries, keys = z.shape[2:]
    positions = kv_len.view(-1, 1, 1, 1) - queries + torch.arange(queries)[:, None]
    return z.where(torch.arange(keys) <= positions, -torch.inf)


def attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, kv_len: torch.Tensor, scale: float | None
) -> torch.Tensor:
    """`q` is [batch, head, query, channel], and `k` and `v` are gathered."""
    rows = q.float().unflatten(1, (k.shape[1], -1))
    z = torch.einsum("bhgsd,bhld->bhgsl", rows, k).flatten(1, 2) * plain.factor(q, scale)
    weights = formulas.softmax_or_zeros(causal(z, kv_len)).unflatten(1, rows.shape[1:3])
    return torch.einsum("bhgsl,bhld->bhgsd", weights, v).flatten(1, 2).to(q.dtype)


def random_caches(
    lengths: Sequence[int], page_size: int, heads: int, width: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """FP32 keys and values with NaN in each unused slot, their block table, and the lengths."""
    table, pages = inputs.block_table(lengths, page_size)
    unused = inputs.unused_slots(table, lengths, pages, page_size)
    k, v = torch.randn(2, pages, page_size, heads, width).masked_fill_(unused[..., None, None], torch.nan)
    return k, v, table, inputs.indices(lengths)


def in_order(cache: torch.Tensor, batch: int) -> torch.Tensor:
    """A full cache as [batch, head, position, channel]. That spares a baseline the gathering of pages."""
    return cache[:-1].view(batch, -1, *cache.shape[2:]).transpose(1, 2)


def heads_in_order(cache: torch.Tensor, batch: int) -> torch.Tensor:
    """The same for a cache of [page, head, position, channel]."""
    return cache[:-1].view(batch, cache.shape[1], -1, cache.shape[3])


def fused(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float | None = None) -> torch.Tensor:
    """PyTorch's fastest decode: the heads of a group are the rows of one query, so it reads each key once."""
    rows = q.view(*k.shape[:2], -1, k.shape[3])
    return F.scaled_dot_product_attention(rows, k, v, scale=scale).reshape(q.shape)
