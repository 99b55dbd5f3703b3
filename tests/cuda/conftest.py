import contextlib

import pytest
import torch
from torch.utils._pytree import tree_map_only

import pypto
from emulator import emulating_gpu


class Gpu:
    """The real one with `--gpu`, and otherwise the emulator."""

    def __init__(self, is_real):
        self.device = "cuda" if is_real else "cpu"
        self.active = contextlib.nullcontext if is_real else emulating_gpu

    def call(self, function, *arguments):
        """Takes and gives CPU tensors, and leaves in the arguments what the function wrote."""
        moved = tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.device), arguments)
        # A tensor made with no thought for its device would pass unseen on the emulator, were the default the CPU.
        with self.active(), torch.device("meta"):
            results = function(*moved)
            pypto.runtime.synchronize()
        for argument, copy in zip(arguments, moved):
            if isinstance(argument, torch.Tensor) and copy is not argument:
                argument.copy_(copy)
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)


@pytest.fixture
def gpu(request):
    return Gpu(request.config.getoption("gpu"))


@pytest.fixture
def emulator():
    with emulating_gpu() as running:
        yield running
