"""Attention over a cache that all heads share, and whose keys are also the values."""

from collections.abc import Sequence

import torch

from . import inputs


def latent_scores(
    q_nope: torch.Tensor, q_rope: torch.Tensor, latents: torch.Tensor, ropes: torch.Tensor, scale: float
) -> torch.Tensor:
    """[batch, queries, keys], in the dtype of the queries."""
    dtype = q_nope.dtype
    return torch.baddbmm(q_rope @ ropes.to(dtype).mT, q_nope, latents.to(dtype).mT, beta=scale, alpha=scale)


def gathered(cache: torch.Tensor, slots: torch.Tensor, visible: torch.Tensor | None = None) -> torch.Tensor:
    """The rows at `slots`, of any shape. With `visible` they are FP32, and zeros where it is false."""
    if visible is None:
        return cache.index_select(0, slots.flatten()).unflatten(0, slots.shape)
    rows = torch.zeros(*slots.shape, cache.shape[-1])
    rows[visible] = cache[slots[visible]].float()
    return rows


def query_positions(kv_len: torch.Tensor, q_len: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each packed query's sequence, and its position there. A sequence's queries are its last tokens."""
    sequences = torch.repeat_interleave(q_len.long())
    return sequences, torch.arange(len(sequences)) + (kv_len - q_len.cumsum(0))[sequences]


def shuffled_lists(stops: Sequence[int], width: int, holes: float = 0) -> torch.Tensor:
    """For each stop, up to `width` different numbers below it, then -1. A share `holes` of them is -1 too."""
    lists = torch.full((len(stops), width), -1, dtype=torch.int32)
    for row, stop in zip(lists, stops):
        row[: max(stop, 0)] = torch.randperm(max(stop, 0))[:width]
    return lists.masked_fill(torch.rand(lists.shape) < holes, -1)


def paged_rows(lengths: Sequence[int], page_size: int, *widths: int) -> tuple[torch.Tensor, ...]:
    """A block table, then for each width a cache [pages, page_size, width] that holds NaN wherever no token is."""
    table, pages = inputs.block_table(lengths, page_size)
    unused = inputs.unused_slots(table, lengths, pages, page_size)[..., None]
    return table, *(inputs.normal(pages, page_size, width).masked_fill_(unused, torch.nan) for width in widths)
