"""What all the layers of a decoder need for one call, and for the steps of decoding that follow it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .caches import Slot
from .mixer import FEW_TOKENS, Mixer, MixerInputs

Rotation = tuple[torch.Tensor, torch.Tensor]


class Group(NamedTuple):
    """Layers of attention that share a RoPE table, a mask and a span. `slot` is that of the first."""

    kind: str
    window: int | None
    slot: Slot


class Step:
    """The slots of all layers, for `x` of [batch, token, channel]. What changes from step to step is by `groups`.

    Attributes:
        state: the tensors of all slots.
        taken: how many steps have been run on them, which the caller counts.
    """

    def __init__(
        self, mixers: Sequence[Mixer], kinds: Sequence[str], cache: Any, x: torch.Tensor, windowed: bool
    ) -> None:
        self.batch, self.tokens, _ = x.shape
        self._slots = [mixer._reserve(cache, self.batch, self.tokens, x, windowed=windowed) for mixer in mixers]
        self.state = tuple(itertools.chain.from_iterable(slot.tensors for slot in self._slots))
        self.room = min(slot.room for slot in self._slots)
        self.taken = 0
        self.groups: list[Group] = []
        self.group_numbers: list[int | None] = []
        numbers: dict[Any, int] = {}
        for mixer, kind, slot in zip(mixers, kinds, self._slots):
            key = kind, mixer._window, slot.span, slot.span_after(self.room)
            if not mixer._is_recurrent and key not in numbers:
                numbers[key] = len(self.groups)
                self.groups.append(Group(kind, mixer._window, slot))
            self.group_numbers.append(numbers.get(key))

    def spans(self) -> list[int]:
        """The start and the end for each group, in the next step."""
        return [position for group in self.groups for position in group.slot.span_after(self.taken)]

    def masks(self, padding: torch.Tensor | None) -> list[torch.Tensor | None]:
        """For each group, in the next step. `padding` has a column for every token so far, and for the new ones."""
        spans = (group.slot.span_after(self.taken) for group in self.groups)
        return [self._mask(padding, end - start, group.window) for group, (start, end) in zip(self.groups, spans)]

    def _mask(self, padding: torch.Tensor | None, keys: int, window: int | None) -> torch.Tensor | None:
        padding = None if padding is None else padding[:, None, -keys:]
        if self.tokens == 1:
            return None if padding is None else padding.contiguous()
        if padding is None and self.tokens > FEW_TOKENS and keys <= (window or keys):
            return None
        # `tril` would start OpenMP's threads for any size, which hangs in a forked child.
        columns = torch.arange(keys, device=self.state[0].device)
        own = columns[-self.tokens :, None]
        seen = (columns <= own) & (columns > own - window) if window else columns <= own
        if padding is None:
            return seen.expand(self.batch, -1, -1).contiguous()
        return seen & padding if padding.dtype == torch.bool else padding.where(seen, torch.finfo(padding.dtype).min)

    def mixer_inputs(
        self, rotations: Sequence[Rotation], masks: Sequence[torch.Tensor | None], spans: Sequence[Any]
    ) -> list[MixerInputs]:
        """From those of each group."""
        by_group = [
            (*table, mask, True, span) for table, mask, span in zip(rotations, masks, zip(spans[::2], spans[1::2]))
        ]
        return [
            MixerInputs(self.batch, self.tokens, slot.tensors, *(() if number is None else by_group[number]))
            for slot, number in zip(self._slots, self.group_numbers)
        ]

    def placeholders(self) -> list[torch.Tensor]:
        """Tensors that the kernels would take for the `state`, with next to no positions."""
        return [
            torch.empty_like(tensor if number is None else tensor[:, :, :2], memory_format=torch.contiguous_format)
            for slot, number in zip(self._slots, self.group_numbers)
            for tensor in slot.tensors
        ]

    def defer(self, catch_up: Callable[[], None]) -> bool:
        return all(slot.defer(catch_up) for slot in self._slots)

    def commit(self) -> None:
        """Tells the cache of the steps that were taken."""
        for slot in self._slots if self.taken else ():
            slot.extend(self.taken - 1)
            slot.commit()
