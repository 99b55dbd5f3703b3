"""Captures a step of decoding once, and replays it on the next step's tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import pypto


class Replay:
    def __init__(self) -> None:
        self._key: Any = None

    def run(self, step: Callable[[], torch.Tensor], tensors: Sequence[torch.Tensor | None], key: Any) -> torch.Tensor:
        """`step` launches kernels, and does nothing else. Only `tensors` change while `key` stays equal."""
        inputs = {id(tensor): tensor for tensor in tensors if tensor is not None}
        numbers = {identity: number for number, identity in enumerate(inputs)}
        forms = [tensor.dtype for tensor in inputs.values()], [numbers.get(id(tensor)) for tensor in tensors]
        key = key, forms, torch.is_inference_mode_enabled()
        if key == self._key:
            result = self._graph.replay(**dict(zip(self._names, inputs.values())))
        else:
            self._key, self._names = None, [str(number) for number in range(len(inputs))]
            with pypto.capture() as self._graph:
                for name, tensor in zip(self._names, inputs.values()):
                    self._graph.input(name, tensor)
                result = step()
                self._graph.output(result)
            self._key = key
        return result.clone()  # The next replay overwrites it.
