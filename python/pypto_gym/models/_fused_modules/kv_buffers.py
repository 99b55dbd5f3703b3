"""The memory in which a layer of a dynamic cache grows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

LEAST_SPARE = 64


class Form(NamedTuple):
    """`shapes` has the batch, the heads and the width of the keys, and of the values. `dtype` is the model's."""

    shapes: Sequence[Sequence[int]]
    dtype: torch.dtype
    device: torch.device
    is_int8: bool


def _quantised(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = rows.abs().amax(-1, keepdim=True).float() / 127
    return (rows / scales).nan_to_num_(0, 0, 0).round_(), scales


class KvBuffers:
    """Buffers that are filled up to `end`, with room for `count` more positions and some to spare.

    The caller writes those `count`. The spare ones are zeros, so the buffers hold nothing that the allocator left.

    Attributes:
        tensors: the keys and the values, and in int8 then the scales of each. All are [batch, head, position, channel].
        shown: the views of them that the cache's layer holds.
        catch_up: brings the layer up to date with tokens that kernels have written since, if there are any.
    """

    def __init__(self, form: Form, past: Sequence[torch.Tensor], count: int) -> None:
        self.form, self.end = form, past[0].shape[2] if past else 0
        needed = self.end + count
        self._capacity = needed + max(LEAST_SPARE, needed // 8)
        parts = [(shape, torch.int8 if form.is_int8 else form.dtype) for shape in form.shapes]
        parts += [((batch, heads, 1), torch.float32) for batch, heads, _ in form.shapes if form.is_int8]
        self.tensors = tuple(
            torch.empty(batch, heads, self._capacity, width, dtype=dtype, device=form.device)
            for (batch, heads, width), dtype in parts
        )
        if form.is_int8 and len(past) == 2:
            (keys, key_scales), (values, value_scales) = map(_quantised, past)
            past = keys, values, key_scales, value_scales
        for buffer, held in zip(self.tensors, past):
            buffer[:, :, : self.end] = held
        for buffer in self.tensors:
            buffer[:, :, needed:].zero_()
        self.shown: Sequence[torch.Tensor] = ()
        self.catch_up: Callable[[], None] | None = None

    @property
    def room(self) -> int:
        # The spare position keeps the views' layout, and so their compiled variant, the same.
        return self._capacity - self.end - 1

    def show(self, length: int, end: int) -> None:
        self.end, self.shown = end, [buffer.narrow(2, end - length, length) for buffer in self.tensors]

    def shows(self, keys: torch.Tensor, values: torch.Tensor) -> bool:
        return keys is self.shown[0] and values is self.shown[1]

    def follow(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        """Takes these runs of the positions that it showed for all that it holds."""
        start, length = keys.storage_offset() // keys.shape[3], keys.shape[2]
        self.end = start + length
        self.shown = [keys, values, *(scales.narrow(2, start, length) for scales in self.tensors[2:])]

    def in_floats(self, view: torch.Tensor, index: int) -> torch.Tensor:
        """`view` is the layer's keys if `index` is 0, and otherwise its values."""
        return view if view.is_floating_point() else (view * self.shown[2 + index]).to(self.form.dtype)
