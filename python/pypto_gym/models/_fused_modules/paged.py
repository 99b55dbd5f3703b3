"""Lets kernels use the paged cache of transformers' continuous batching in place, as its stock code would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..._kernels.paged_attention import paged_decode, paged_prefill, store_in_slots
from .._errors import Decline
from .._paged_cache import allocator_of, views_of

# The mask and `is_causal` only repeat what the prefix sums say.
_BATCH_OPTIONS = {
    *("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "read_index", "write_index"),
    *("logits_indices", "logits_processor_args", "attention_mask", "is_causal"),
}


def plain_call(implementation: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The attention's own name, which continuous batching changes, and the arguments that do not describe the batch."""
    others = {name: value for name, value in options.items() if name not in _BATCH_OPTIONS}
    return "eager" if implementation == "paged|eager" else implementation, others


class Batch(NamedTuple):
    """Where one step's tokens lie, for all the layers that have the same window."""

    slots: torch.Tensor
    new_slots: torch.Tensor
    k_starts: torch.Tensor
    q_starts: torch.Tensor | None
    """None if each sequence has one new token."""
    window: int | None


def _batch_of(allocator: Any, tokens: int, options: dict[str, Any]) -> Batch:
    if options.get("block_table") is not None or any(
        options.get(name) is None for name in ("read_index", "write_index")
    ):
        raise Decline("its paged cache comes without the indices of continuous batching")
    slots, new_slots = (options[name][allocator.index] for name in ("read_index", "write_index"))
    q_starts, k_starts = options["cu_seq_lens_q"], options["cu_seq_lens_k"][allocator.layer_type]
    window = getattr(allocator, "sliding_window", None)
    is_decoding = options["max_length_q"] == 1 and len(q_starts) == tokens + 1 and int(q_starts[-1]) == tokens
    if not len(slots):  # No sequence has a past.
        slots = new_slots.clone()
    elif is_decoding and window:  # A placeholder stands for each new token.
        slots = slots.index_put((k_starts[1:] - 1,), new_slots)
    return Batch(slots, new_slots, k_starts, None if is_decoding else q_starts, window)


class Pages(NamedTuple):
    """One layer's part of the cache, for one step."""

    keys: torch.Tensor
    values: torch.Tensor
    batch: Batch

    def attend(
        self, q: torch.Tensor, new_keys: torch.Tensor, new_values: torch.Tensor, scale: float, **softmax: Any
    ) -> torch.Tensor:
        """Also stores the new tokens. `q` and the result are [token, head, channel]."""
        keys, values, (slots, new_slots, k_starts, q_starts, window) = self
        if q_starts is None:
            store_in_slots(keys, values, new_keys, new_values, new_slots)
            return paged_decode(q, keys, values, slots, k_starts, scale, **softmax)
        out = paged_prefill(q, new_keys, new_values, keys, values, slots, q_starts, k_starts, scale, window, **softmax)
        store_in_slots(keys, values, new_keys, new_values, new_slots)
        return out

    def new_rows(self, tokens: int) -> Sequence[torch.Tensor]:
        """Room for the new tokens' keys and values, as [1, head, token, channel]."""
        return [each.new_empty(1, each.shape[1], tokens, each.shape[2]) for each in self[:2]]


def pages_of(cache: Any, indices: Sequence[int], x: torch.Tensor, options: dict[str, Any]) -> list[Pages]:
    """For the layers with these indices. `x` is the input of the first."""
    if x.dim() != 3 or len(x) != 1 or x.shape[1] == 0:
        raise Decline("its input is not one row of packed sequences")
    if cache.dtype != x.dtype or cache.cache_tensor.device != x.device:
        raise Decline("the cache was filled for another batch, dtype, device or model")
    batches: dict[int, Batch] = {}
    pages = []
    for index in indices:
        allocator = allocator_of(cache, index)
        if allocator.index not in batches:
            batches[allocator.index] = _batch_of(allocator, x.shape[1], options)
        keys, values = views_of(allocator, index)
        pages.append(Pages(keys, values, batches[allocator.index]))
    return pages
