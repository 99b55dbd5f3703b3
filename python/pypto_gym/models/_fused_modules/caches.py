"""Lets kernels add to transformers' own caches in place, so that stock code can take over a cache at any time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._errors import Decline
from .._guard import refuse_gradients
from .cache_views import OWNER, hold_views

_LEAST_SPARE = 64


class Slot:
    """A layer's state for one call. Kernels write its `tensors`, and then `commit` tells the cache."""

    tensors: Sequence[torch.Tensor]

    def trim(self, mask: Any) -> Any:
        """Without the columns of keys that the cache has room for, and does not hold."""
        return mask

    def commit(self) -> None:
        pass


def layer_of(cache: Any, index: int, *kinds: str) -> Any:
    if type(cache).__name__ not in ("DynamicCache", "StaticCache") or cache.offloading:
        raise Decline(f"the cache is {'offloaded' if getattr(cache, 'offloading', 0) else 'a ' + type(cache).__name__}")
    while len(cache.layers) <= index and cache.layer_class_to_replicate:
        cache.layers.append(cache.layer_class_to_replicate())
    kind = type(cache.layers[index]).__name__ if index < len(cache.layers) else "missing layer"
    if kind not in kinds:
        raise Decline(f"the cache has a {kind}")
    return cache.layers[index]


def require_fit(held: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> None:
    if held.shape != tuple(shape) or held.dtype != dtype or held.device != device:
        raise Decline("the cache was filled for another batch, dtype, device or model")
    refuse_gradients(held)


def is_frozen(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_inference() and not torch.is_inference_mode_enabled())


class _KvBuffers:
    """Buffers that are filled up to `end`, with room for `count` more positions and some to spare.

    The caller writes those `count`. The spare ones are zeros, so the buffers hold nothing that the allocator left.
    """

    def __init__(
        self, shapes: Sequence[Sequence[int]], like: torch.Tensor, past: Sequence[torch.Tensor], count: int
    ) -> None:
        self.end = past[0].shape[2] if past else 0
        needed = self.end + count
        self.capacity = needed + max(_LEAST_SPARE, needed // 8)
        self.tensors = [like.new_empty(batch, heads, self.capacity, width) for batch, heads, width in shapes]
        self.form = shapes, like.dtype, like.device
        for held, place in zip(past, self.last(self.end, self.end)):
            require_fit(held, place.shape, like.dtype, like.device)
            place.copy_(held)
        for spare in self.last(self.capacity - needed, self.capacity):
            spare.zero_()
        self.shown: Sequence[Any] = None, None
        """The views that the cache's layer was given last."""

    def last(self, length: int, end: int) -> list[torch.Tensor]:
        return [buffer.narrow(2, end - length, length) for buffer in self.tensors]


class KeysAndValues(Slot):
    """The keys and values that `count` new tokens attend to, with their own places last.

    `shapes` has the batch, the heads and the width of each. A `window` leaves out what the last token cannot see.
    """

    def __init__(
        self,
        cache: Any,
        index: int,
        shapes: Sequence[Sequence[int]],
        like: torch.Tensor,
        count: int,
        window: int | None = None,
    ) -> None:
        self._layer = None if cache is None else layer_of(cache, index, "DynamicLayer", "DynamicSlidingWindowLayer")
        layer = self._layer
        held = vars(layer) if layer and layer.is_initialized else None
        kept = held["keys"].shape[2] if held and held["keys"].dim() == 4 else 0
        self._kv = _buffers_for(held, shapes, like, count) if held and kept else _KvBuffers(shapes, like, (), count)
        self._count, self._length = count, kept + count
        seen = min(kept, layer.sliding_window - 1) if layer and layer.is_sliding else kept
        self._seen = min(seen + count, window) if window else seen + count
        self.tensors = self._kv.last(self._seen, self._kv.end + count)

    def commit(self) -> None:
        layer, kv, length = self._layer, self._kv, self._length
        if layer is None:
            return
        if not layer.is_initialized:
            layer.lazy_initialization(*self.tensors)
        if layer.is_sliding:
            layer.cumulative_length += self._count
            length = length if layer.record_past else min(length, layer.sliding_window - 1)
        kv.end += self._count
        views = self.tensors if length == self._seen else kv.last(length, kv.end)
        if self._length - length > _LEAST_SPARE:  # Most of a long prompt has left the window.
            kv = _KvBuffers(kv.form[0], views[0], views, 0)
            views = kv.last(length, length)
        kv.shown = views
        hold_views(layer, views[0], views[1], kv)


def _buffers_for(held: dict[str, Any], shapes: Sequence[Sequence[int]], like: torch.Tensor, count: int) -> _KvBuffers:
    """`held` has the attributes of a layer that is not empty."""
    kv: _KvBuffers | None = held.get(OWNER)
    keys, values = held["keys"], held["values"]
    if (
        kv is not None
        and keys is kv.shown[0]
        and values is kv.shown[1]
        # The spare position keeps the views' layout, and so their compiled variant, the same.
        and kv.end + count < kv.capacity
        and kv.form == (shapes, like.dtype, like.device)
        and not is_frozen(keys)
    ):
        return kv
    return _KvBuffers(shapes, like, (keys, values), count)


class Recurrence(Slot):
    """A linear attention layer's last inputs, and its state in FP32."""

    def __init__(self, cache: Any, index: int, shapes: Sequence[Sequence[int]], like: torch.Tensor, count: int) -> None:
        self._layer = layer = None if cache is None else layer_of(cache, index, "LinearAttentionLayer")
        self._count = count
        dtypes = like.dtype, torch.float32
        if layer and layer.record_past:
            raise Decline("the cache records its past states")
        if layer and layer.has_previous_state[0]:
            held = layer.conv_states[0], layer.recurrent_states[0]
            for tensor, shape, kind in zip(held, shapes, dtypes):
                require_fit(tensor, shape, kind, like.device)
            self.tensors = [tensor.clone() if is_frozen(tensor) else tensor for tensor in held]
        else:
            self.tensors = [like.new_zeros(shape, dtype=kind) for shape, kind in zip(shapes, dtypes)]

    def commit(self) -> None:
        layer = self._layer
        if layer is None:
            return
        recent, state = self.tensors
        if not layer.has_previous_state[0]:
            layer.lazy_initialization(conv_states=recent, recurrent_states=state)
            layer.has_previous_state[0] = True
        layer.conv_states[0], layer.recurrent_states[0] = recent, state
        layer.cumulative_length_linear = layer.cumulative_length_linear + self._count
