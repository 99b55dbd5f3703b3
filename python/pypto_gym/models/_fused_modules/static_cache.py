"""Lets kernels add to transformers' `StaticCache` in place, and read only the part of it that is filled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._errors import Decline
from .caches import Slot, is_frozen, layer_of, require_fit


def is_static(cache: Any) -> bool:
    return type(cache).__name__ == "StaticCache"


class StaticKeysAndValues(Slot):
    """What `KeysAndValues` is for a dynamic cache."""

    def __init__(
        self,
        cache: Any,
        index: int,
        shapes: Sequence[Sequence[int]],
        like: torch.Tensor,
        count: int,
        window: int | None = None,
    ) -> None:
        self._layer = layer = layer_of(cache, index, "StaticLayer", "StaticSlidingWindowLayer")
        self._count, capacity = count, layer.max_cache_len
        if not layer.is_initialized:
            layer.lazy_initialization(*(like.new_empty(batch, heads, 0, width) for batch, heads, width in shapes))
        held, past = (layer.keys, layer.values), int(layer.get_seq_length())
        for tensor, (batch, heads, width) in zip(held, shapes):
            require_fit(tensor, (batch, heads, capacity, width), like.dtype, like.device)
        if is_frozen(layer.keys):
            raise Decline("the cache was made in inference mode, and cannot be written outside it")
        self._overflows = past + count > capacity
        if not self._overflows:
            self.tensors, end = held, past + count
        elif layer.is_sliding:
            self.tensors = [_with_room(tensor[:, :, int(past >= capacity) : past], count) for tensor in held]
            end = self.tensors[0].shape[2] - 1
        else:
            raise Decline("the static cache is full")
        self.span = max(end - count - window + 1, 0) if window else 0, end

    def trim(self, mask: Any) -> Any:
        if not isinstance(mask, torch.Tensor) or self._overflows or mask.shape[-1] != self._layer.max_cache_len:
            return mask
        return mask[..., : self.span[1]]

    def commit(self) -> None:
        layer = self._layer
        if layer.is_sliding:
            layer.cumulative_length_int += self._count
        if self._overflows:
            for tensor, whole in zip((layer.keys, layer.values), self.tensors):
                tensor.copy_(whole[:, :, -layer.max_cache_len - 1 : -1])
        else:
            layer.cumulative_length.add_(self._count)


def _with_room(past: torch.Tensor, count: int) -> torch.Tensor:
    # The spare position keeps the layout, and so the compiled variant, that of a cache that is not full.
    return torch.nn.functional.pad(past, (0, 0, 0, count + 1))
