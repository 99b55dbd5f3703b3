"""What the fused modules that mix tokens have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._errors import Decline
from .._guard import Guard
from .._modes import autocast_dtype
from .base import FusedModule, rows_of, shaped_like
from .caches import Slot
from .norm import RmsNorm
from .paged import Pages

FEW_TOKENS = 16
"""Up to so many of each sequence are a step of decoding, as when drafted tokens are verified."""


class MixerInputs(NamedTuple):
    """What a mixer needs beside its input. Decoding replaces the tensors from one step to the next."""

    batch: int
    tokens: int
    state: Sequence[torch.Tensor]
    cos: torch.Tensor | None = None
    sin: torch.Tensor | None = None
    mask: torch.Tensor | None = None
    """For attention, [batch, query, key]. For a recurrent mixer, [batch, token]: a factor for each input."""
    is_causal: bool = True
    """Whether, with no mask, a token sees none of those after it."""
    span: tuple[Any, Any] = (0, 0)
    """The positions of the `state` that attention reads, of which the new tokens are the last. Under a capture, only a
    kernel can read them."""
    pages: Pages | None = None
    """Under continuous batching, which packs its sequences into a batch of one. There is then no `state`."""
    join: Callable[..., Sequence[torch.Tensor]] | None = None
    """If the `state` has only the new tokens, this adds it to the cache, and gives all the keys and values."""

    @property
    def is_decoding(self) -> bool:
        return self.tokens == 1 or (self.tokens <= FEW_TOKENS and self.mask is not None)


class Mixer(FusedModule):
    _only_multiplies = True
    _is_recurrent = False
    _window: int | None = None

    def _reserve(self, cache: Any, batch: int, tokens: int, like: torch.Tensor, *, windowed: bool = False) -> Slot:
        """If `windowed`, the slot has only the keys that some token sees, so that one token needs no mask."""
        raise NotImplementedError

    def _reserve_out_of_place(self, cache: Any, batch: int, tokens: int, like: torch.Tensor) -> Slot:
        """With new tensors, which a backward pass may keep."""
        raise NotImplementedError

    def _describe(self, slot: Slot, batch: int, tokens: int, options: dict[str, Any]) -> MixerInputs:
        """From the arguments of the stock `forward`."""
        raise NotImplementedError

    def _run(self, x: torch.Tensor, inputs: MixerInputs, residual: torch.Tensor | None = None) -> torch.Tensor:
        raise NotImplementedError

    def _run_after(
        self, norm: RmsNorm | None, x: torch.Tensor, inputs: MixerInputs, residual: torch.Tensor | None = None
    ) -> torch.Tensor:
        return self._run(norm._run(x) if norm else x, inputs, residual)

    def _prepare(self, x: torch.Tensor, options: dict[str, Any], guard: Guard) -> tuple[Slot, MixerInputs]:
        """`guard` is that of the module that was called."""
        if x.dim() != 3 or x.numel() == 0:
            raise Decline("its input is not a batch of tokens")
        batch, tokens, _ = x.shape
        if is_out_of_place(x, options, guard):
            slot = self._reserve_out_of_place(cache_in(options), batch, tokens, x.new_empty(0, dtype=autocast_dtype(x)))
        else:
            slot = self._reserve(cache_in(options), batch, tokens, x)
        return slot, self._describe(slot, batch, tokens, options)

    def _call(self, x: torch.Tensor, options: dict[str, Any]) -> torch.Tensor:
        slot, inputs = self._prepare(x, options, self._guard)
        y = self._run(rows_of(x), inputs)
        slot.commit()
        return shaped_like(x, y)


def is_out_of_place(x: torch.Tensor, options: dict[str, Any], guard: Guard) -> bool:
    """A backward pass reads what a later call would overwrite, and under autocast a cache may hold any dtype."""
    return bool(autocast_dtype(x)) or guard.needs_gradients(x, options)


def cache_in(options: dict[str, Any]) -> Any:
    """transformers has three names for it."""
    found = (options.get(name) for name in ("cache", "past_key_values", "cache_params"))
    return next((cache for cache in found if cache is not None), None)


def by_name(fused: FusedModule, args: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    """Models disagree on the order of the arguments after the first."""
    return dict(zip(fused._parameter_names()[1:], args)) | options if args else options
