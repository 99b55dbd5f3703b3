"""What transformers' `PagedAttentionCache` holds, and where."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from . import _origins as origins
from ._errors import Decline

_PACKAGE = "transformers.generation.continuous_batching"
_ALLOCATORS = ("FullAttentionCacheAllocator", "SlidingAttentionCacheAllocator", "MLACacheAllocator")


def is_paged(cache: Any) -> bool:
    return type(cache) is getattr(sys.modules.get(_PACKAGE), "PagedAttentionCache", None)


@functools.cache
def _is_original(kind: Any, update: Any) -> bool:
    return kind.__module__.startswith(_PACKAGE) and origins.is_original(
        kind.__module__, kind.__name__, "update", update
    )


def allocator_of(cache: Any, index: int) -> Any:
    allocator = cache.layer_to_allocator.get(index)
    if type(allocator).__name__ not in _ALLOCATORS:
        raise Decline(f"the cache has a {type(allocator).__name__}")
    for each in (cache, allocator):
        if "update" in vars(each) or not _is_original(each.__class__, each.__class__.update):
            raise Decline("something has replaced a method of the cache")
    return allocator


def views_of(allocator: Any, index: int) -> Sequence[torch.Tensor]:
    """A layer's keys and values. The keys of latent attention are the latents followed by the rotary keys."""
    if allocator.rows_per_token == 2:
        return allocator._kv_token_views[index]
    rows = allocator.cache_tensor[allocator.layer_indices.index(index) * allocator.tokens_per_page :, None]
    return rows, rows[..., : allocator.kv_lora_rank]


@contextlib.contextmanager
def restoring_slots(cache: Any, options: dict[str, Any]) -> Iterator[list[torch.Tensor]]:
    """Undoes what a call writes to a paged cache, which is too large to copy. The list then holds what that was."""
    places = []
    for index, allocator in cache.layer_to_allocator.items() if is_paged(cache) else ():
        slots = options["write_index"][allocator.index]
        places += [(view, slots[slots != allocator.write_trash_index]) for view in views_of(allocator, index)]
    before = [view[slots] for view, slots in places]
    written: list[torch.Tensor] = []
    try:
        yield written
    finally:
        written += [view[slots] for view, slots in places]
        for (view, slots), rows in zip(places, before):
            view[slots] = rows
