"""Name both things that change. The launch runs while it is captured, so give it a row that does no harm."""

from collections.abc import Callable

import torch

import pypto


def capture_step(accumulate: Callable[..., None], table: torch.Tensor) -> object:
    with pypto.capture() as graph:
        accumulate(table, graph.input("row", torch.zeros(table.shape[1])), graph.input("position", 0))
    return graph
