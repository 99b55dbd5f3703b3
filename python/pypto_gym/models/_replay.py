"""Captures a step of decoding once, and replays it on the next step's tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import pypto
from tilewright import _npu


class Replay:
    def __init__(self) -> None:
        self._key: Any = None
        self._graph: Any = None

    def run(self, step: Callable[[], torch.Tensor], tensors: Sequence[torch.Tensor | None], key: Any) -> torch.Tensor:
        """`step` launches kernels, and does nothing else. Only `tensors` change while `key` stays equal."""
        if _npu.must_see_each_launch():
            return step()
        inputs = {id(tensor): tensor for tensor in tensors if tensor is not None}
        numbers = {identity: number for number, identity in enumerate(inputs)}
        forms = [tensor.dtype for tensor in inputs.values()], [numbers.get(id(tensor)) for tensor in tensors]
        key = key, forms, torch.is_inference_mode_enabled()
        if key != self._key:
            # The first such step may be the only one, and may do work that is not to be repeated, such as quantising.
            self._key, self._graph = key, None
            return step()
        named = dict(zip(map(str, range(len(inputs))), inputs.values()))
        if self._graph is not None:
            result = self._graph.replay(**named)
        else:
            graph: Any = pypto.capture()
            graph._trusts_sizes = True  # A step's launches suit any length of the cache.
            with graph:
                for name, tensor in named.items():
                    graph.input(name, tensor)
                result = step()
                graph.output(result)
            self._graph = graph
        return result.clone()  # The next replay overwrites it.
