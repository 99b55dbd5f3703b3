import contextlib
import os
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only

import pypto


class Accelerator:
    """A GPU or an NPU, real or not."""

    kind: str  # "cuda" or "npu".
    name: str  # PyTorch's.
    pytest_options: list[str]  # They choose the tests of the language that it can run.
    active = contextlib.nullcontext

    def launches(self):
        """How many it has had, or None if it is real."""
        raise NotImplementedError

    def passes(self, suite):
        """Runs the suite's compiled kernels here. Its path is from the folder of the tests."""
        options = [f"--simulate={self.kind}", *self.pytest_options]
        if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
            options += ["-n", workers]
        command = [sys.executable, "-m", "pytest", "-q", *options, Path(__file__).parent / suite]
        return subprocess.run(command).returncode == 0

    def call(self, function, *arguments):
        """Takes and gives CPU tensors, and leaves in the arguments what the function wrote."""
        moved = tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.name), arguments)
        # A tensor made with no thought for its device would pass unseen on the emulator, were the default the CPU.
        with self.active(), torch.device("meta"):
            results = function(*moved)
            pypto.runtime.synchronize()
        for argument, copy in zip(arguments, moved):
            if isinstance(argument, torch.Tensor) and copy is not argument:
                argument.copy_(copy)
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)
