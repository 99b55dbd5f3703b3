"""All the layers of a decoder, for one step of continuous batching."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._replay import Replay
from .mixer import MixerInputs
from .paged import Pages

# The size of the batch changes whenever a request comes or goes, and a capture costs several steps. Larger batches
# share one graph, since each holds its activations.
_MOST_GRAPHS = 16

Layers = Callable[[torch.Tensor, Sequence[MixerInputs]], torch.Tensor]
Rotation = tuple[torch.Tensor, torch.Tensor]


class PagedSteps:
    """Runs a step. One in which every sequence is decoding is a single replay."""

    def __init__(self) -> None:
        self._replays: weakref.WeakKeyDictionary[Any, dict[int, Replay]] = weakref.WeakKeyDictionary()

    def run(
        self,
        layers: Layers,
        x: torch.Tensor,
        cache: Any,
        pages: Sequence[Pages],
        rotations: Sequence[Rotation],
        replay_key: Any,
    ) -> torch.Tensor:
        """`x` is [token, channel]. `replay_key` is None if the layers do more than launch kernels."""

        def step() -> torch.Tensor:
            tokens = len(x)
            return layers(x, [MixerInputs(1, tokens, (), *table, pages=each) for each, table in zip(pages, rotations)])

        if replay_key is None or pages[0].batch.q_starts is not None:
            return step()
        batches = {id(each.batch): each.batch for each in pages}.values()
        tensors = [
            x,
            *(each for table in rotations for each in table),
            *(each for batch in batches for each in batch[:3]),
        ]
        replay = self._replays.setdefault(cache, collections.defaultdict(Replay))[min(len(x), _MOST_GRAPHS + 1)]
        return replay.run(step, tensors, (replay_key, x.shape, x.dtype, cache.cache_tensor.data_ptr()))
