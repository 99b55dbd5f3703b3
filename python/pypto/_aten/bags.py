"""Bags of embeddings, as a gather and a scatter."""

from __future__ import annotations

import torch

from .table import decomposes

aten = torch.ops.aten

_MEAN, _MAX = 1, 2


@decomposes(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[torch.Tensor, ...]:
    """Besides the bags it gives what the gradient needs: each index's bag, the bags' sizes, and the largest rows."""
    dtype = torch.promote_types(indices.dtype, offsets.dtype)
    count, width, bags = indices.shape[0], weight.shape[1], offsets.shape[0] - include_last_offset
    starts = indices.new_zeros(count + 1, dtype=dtype).index_add(0, offsets, torch.ones_like(offsets, dtype=dtype))
    bag_of = starts[:count].cumsum(0, dtype=dtype) - 1
    # Padding, and what follows the last offset, go to a spare bag.
    slots = torch.where(indices == padding_idx, bags, bag_of).long()
    sizes = bag_of.new_zeros(bags + 1).index_add(0, slots, torch.ones_like(bag_of))[:bags].clone()
    rows, zeros = aten.embedding(weight, indices, -1, scale_grad_by_freq), weight.new_zeros(bags + 1, width)
    if mode != _MAX:
        totals = zeros.index_add(0, slots, rows if per_sample_weights is None else rows * per_sample_weights[:, None])
        output = totals[:bags] / sizes.clamp(min=1)[:, None] if mode == _MEAN else totals[:bags].clone()
        return output, bag_of, sizes, sizes.clone()
    places = slots[:, None].expand(count, width)
    largest = zeros.scatter_reduce(0, places, rows, "amax", include_self=False)
    positions = torch.where(rows == largest[slots], torch.arange(count, device=rows.device)[:, None], count)
    first = positions.new_full((bags + 1, width), count).scatter_reduce(0, places, positions, "amin")
    return largest[:bags].clone(), bag_of, sizes, aten.constant_pad_nd(indices.to(dtype), [0, 1])[first[:bags]]
