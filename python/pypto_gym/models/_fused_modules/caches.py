"""Lets kernels add to transformers' own caches in place, so that stock code can take over a cache at any time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._errors import Decline
from .._guard import refuse_gradients
from .cache_views import OWNER, hold_views
from .kv_buffers import LEAST_SPARE, Form, KvBuffers


class Slot:
    """A layer's state for one call. Kernels write its `tensors`, and then `commit` tells the cache."""

    tensors: Sequence[torch.Tensor]
    span = 0, 0
    """The positions of keys that the call's tokens attend to, with their own places last."""
    room = 0
    """How many more tokens the tensors can take, one at a time, before a commit."""
    join: Callable[..., Sequence[torch.Tensor]] | None = None
    """As in `MixerInputs`."""

    def span_after(self, more: int) -> tuple[int, int]:
        """That of the last of so many more tokens."""
        return self.span

    def extend(self, more: int) -> None:
        """Has `commit` also count so many more tokens."""

    def defer(self, catch_up: Callable[[], None]) -> bool:
        """Has any look at the cache's layer first call `catch_up`, which commits. False if it cannot."""
        return False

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


class KeysAndValues(Slot):
    """Buffers with room for `count` new tokens. `shapes` has the batch, the heads and the width of each.

    A `window` leaves out of the span what no new token can see.
    """

    def __init__(
        self,
        cache: Any,
        index: int,
        shapes: Sequence[Sequence[int]],
        like: torch.Tensor,
        count: int,
        window: int | None = None,
        is_int8: bool = False,
    ) -> None:
        self._layer = None if cache is None else layer_of(cache, index, "DynamicLayer", "DynamicSlidingWindowLayer")
        layer, form = self._layer, Form(shapes, like.dtype, like.device, is_int8 and cache is not None)
        keys = vars(layer)["keys"] if layer and layer.is_initialized else None
        self._kept = keys.shape[2] if keys is not None and keys.dim() == 4 else 0
        self._kv = kv = _buffers_for(layer, form, count) if self._kept else KvBuffers(form, (), count)
        self._count = count
        reach = min(window or sys.maxsize, layer.sliding_window if layer and layer.is_sliding else sys.maxsize)
        self.tensors, self._reach, self.room = kv.tensors, reach, kv.room - count
        self.span = kv.end - min(self._kept, reach - 1), kv.end + count

    def span_after(self, more: int) -> tuple[int, int]:
        start, end = self.span
        return max(start, end + more - self._reach) if more else start, end + more

    def extend(self, more: int) -> None:
        self._count += more

    def defer(self, catch_up: Callable[[], None]) -> bool:
        if not self._kept:
            return False
        self._kv.show(self._kept, self._kv.end)
        self._kv.catch_up = catch_up
        hold_views(self._layer, self._kv)
        return True

    def commit(self) -> None:
        layer, kv = self._layer, self._kv
        if layer is None:
            return
        kv.catch_up = None
        if not layer.is_initialized:
            layer.lazy_initialization(*[self.tensors[0].new_empty(0, dtype=kv.form.dtype)] * 2)
        length = written = self._kept + self._count
        if layer.is_sliding:
            layer.cumulative_length += self._count
            length = length if layer.record_past else min(length, layer.sliding_window - 1)
        kv.show(length, kv.end + self._count)
        if written - length > LEAST_SPARE:  # Most of a long prompt has left the window.
            kv = KvBuffers(kv.form, kv.shown, 0)
            kv.show(length, length)
        hold_views(layer, kv)


def _buffers_for(layer: Any, form: Form, count: int) -> KvBuffers:
    """For a layer that is not empty."""
    held = vars(layer)
    kv: KvBuffers | None = held.get(OWNER)
    if kv is not None and kv.form == form and kv.shows(held["keys"], held["values"]):
        return kv if count <= kv.room and not is_frozen(held["keys"]) else KvBuffers(form, kv.shown, count)
    # Only a look at the layer itself turns codes into floats.
    past = (layer.keys, layer.values) if kv and kv.form.is_int8 else (held["keys"], held["values"])
    for tensor, (batch, heads, width) in zip(past, form.shapes):
        require_fit(tensor, (batch, heads, past[0].shape[2], width), form.dtype, form.device)
    return KvBuffers(form, past, count)


class NewKeysAndValues(Slot):
    """Buffers for the new tokens alone, which the cache's own code adds to the earlier ones. Those lie before 0."""

    def __init__(self, cache: Any, index: int, shapes: Sequence[Sequence[int]], like: torch.Tensor, count: int) -> None:
        keys = count
        if cache is not None:
            layer = layer_of(cache, index, "DynamicLayer", "DynamicSlidingWindowLayer")
            keys = layer.get_mask_sizes(count)[0]
        self.tensors = [like.new_empty(batch, heads, count, width) for batch, heads, width in shapes]
        self.span = count - keys, count

        def join(*new: torch.Tensor) -> Sequence[torch.Tensor]:
            return new if cache is None else [each.to(like.dtype) for each in cache.update(*new, index)]

        self.join = join


class Recurrence(Slot):
    """A linear attention layer's last inputs, and its state in FP32. If it `copies`, the cache's are not written."""

    room = sys.maxsize

    def __init__(
        self, cache: Any, index: int, shapes: Sequence[Sequence[int]], like: torch.Tensor, count: int, copies: bool
    ) -> None:
        self._layer = layer = None if cache is None else layer_of(cache, index, "LinearAttentionLayer")
        self._count = count
        dtypes = like.dtype, torch.float32
        if layer and layer.record_past:
            raise Decline("the cache records its past states")
        if layer and layer.has_previous_state[0]:
            held = layer.conv_states[0], layer.recurrent_states[0]
            for tensor, shape, kind in zip(held, shapes, dtypes):
                require_fit(tensor.detach() if copies else tensor, shape, kind, like.device)
            self.tensors = [tensor.clone() if copies or is_frozen(tensor) else tensor for tensor in held]
        else:
            self.tensors = [like.new_zeros(shape, dtype=kind) for shape, kind in zip(shapes, dtypes)]

    def extend(self, more: int) -> None:
        self._count += more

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
