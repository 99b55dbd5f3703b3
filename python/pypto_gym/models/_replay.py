"""Captures a step of decoding once, and replays it on the next step's tensors."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

import pypto
from tilewright import _npu


class Replay:
    def __init__(self) -> None:
        self._key: Any = None
        self._graph: Any = None
        self._state_names: list[str] = []
        self.state: Sequence[torch.Tensor] = ()

    def run(self, step: Callable[[], torch.Tensor], tensors: Sequence[torch.Tensor | None], key: Any) -> torch.Tensor:
        """`step` launches kernels, and does nothing else. Only `tensors` change while `key` stays equal."""
        return self.run_in_place(step, tensors, key).clone()

    def run_in_place(
        self,
        step: Callable[..., torch.Tensor],
        tensors: Sequence[torch.Tensor | None],
        key: Any,
        numbers: Sequence[int] = (),
        state: Sequence[torch.Tensor] = (),
    ) -> torch.Tensor:
        """The same, but the next run overwrites the result.

        `step` takes the `numbers`, and only passes them to kernels. `state` has further tensors, all distinct, that
        cost nothing while it is the same object.
        """
        if _npu.must_see_each_launch():
            return step(*numbers)
        inputs = {id(tensor): tensor for tensor in tensors if tensor is not None}
        places = {identity: place for place, identity in enumerate(inputs)}
        forms = (
            [(tensor.dtype, tensor.device) for tensor in inputs.values()],
            [places.get(id(each)) for each in tensors],
        )
        key = key, forms, len(state), torch.is_inference_mode_enabled()
        is_same_state, self.state = state is self.state, state
        if key != self._key:
            # The first such step may be the only one, and may do work that is not to be repeated, such as quantising.
            self._key, self._graph = key, None
            return step(*numbers)
        values = [*numbers, *inputs.values(), *(() if is_same_state and self._graph is not None else state)]
        named = dict(zip(map(str, range(len(values))), values))
        if self._graph is not None:
            return self._graph.replay(**named)
        graph: Any = pypto.capture()
        graph._trusts_sizes = True  # A step's launches suit any length of the cache.
        graph._native.vouch()  # The caller has just checked the weights, and the other tensors are ours or are inputs.
        with graph:
            given = [graph.input(name, value) for name, value in named.items()]
            result = step(*given[: len(numbers)])
            graph.output(result)
        self._graph, self._state_names = graph, list(named)[len(named) - len(state) :]
        return result

    def let_go(self, placeholders: Sequence[torch.Tensor]) -> None:
        """Holds these in the place of its state, so that it can wait for another without keeping that alive."""
        self.state = placeholders
        if self._graph is not None:
            self._graph._replace(dict(zip(self._state_names, placeholders)))


class Replays:
    """Those of one cache, by name."""

    def __init__(self) -> None:
        self._replays: dict[Any, Replay] = {}

    def get(self, name: Any, state: Sequence[torch.Tensor]) -> Replay:
        """Drops the others if they hold memory that the cache has left."""
        replay = self._replays.get(name) or Replay()
        if replay.state is not state:
            kept = {key: each for key, each in self._replays.items() if all(map(operator.is_, each.state, state))}
            self._replays = kept | {name: replay}
        return replay
