"""What a launch on a GPU needs of PyTorch, and what `Kernel.compile` returns for one."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from tilewright import _core
from tilewright._caller import at_caller
from tilewright._interop import arrays
from tilewright._interop.late_failures import report_last_failure

from .compiled import Args, Compilable, CompiledKernel, Kwargs, Targets, stage_texts

# Where NVIDIA's wheels, which PyTorch's CUDA builds bring, put NVRTC.
_core.search_for_nvrtc_in([Path(root, "nvidia", name, "lib") for root in sys.path for name in ("cu13", "cuda_nvrtc")])
atexit.register(report_last_failure, _core.synchronise_gpus, "GPU")


def current_stream(device: int) -> int:
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(device)
    return stream


def _torch_device(device: int) -> str:
    return f"cuda:{device}"


def empty(device: int, dtype: _core.DType, shape: Sequence[int]) -> Any:
    return arrays.empty_on(_torch_device(device), dtype, shape)


@dataclass(frozen=True)
class CudaKernel(CompiledKernel):
    """A kernel as CUDA C++.

    Attributes:
        cubins: Its machine code, by architecture.
    """

    cubins: dict[str, bytes] = field(repr=False)

    @staticmethod
    def _of(kernel: Compilable, name: str, targets: Targets, args: Args, kwargs: Kwargs) -> CudaKernel:
        def build(call: _core.Call) -> CudaKernel:
            graphs = call.lower(target=targets[0])
            cubins = {each.name: cast("_core.CudaExecutable", at_caller(call.compile, each)).cubin for each in targets}
            return CudaKernel(kernel.__name__, name, call.emit(graphs[-1], targets[0]), stage_texts(graphs), cubins)

        return kernel._ask(build, *args, **kwargs)
