"""What a launch on a GPU needs of PyTorch, and what `Kernel.compile` returns for one."""

from __future__ import annotations

import atexit
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilewright import Error, KernelMemoryError, _core

from .._caller import fail
from . import arrays
from .compiled import CompiledKernel, stage_texts

_ARCHITECTURES = ("sm_80", "sm_90")

# Where NVIDIA's wheels, which PyTorch's CUDA builds bring, put NVRTC.
_core.search_for_nvrtc_in([Path(root, "nvidia", name, "lib") for root in sys.path for name in ("cu13", "cuda_nvrtc")])


def current_stream(device: int) -> int:
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(device)
    return stream


def _torch_device(device: int) -> str:
    return f"cuda:{device}"


def empty(device: int, dtype: _core.DType, shape: Sequence[int]) -> Any:
    """From PyTorch's allocator, which follows streams and CUDA graphs."""
    torch = sys.modules["torch"]
    kind = getattr(torch, arrays.dtype_name(dtype), torch.uint8)
    try:
        return torch.empty(shape, dtype=kind, device=_torch_device(device))
    except torch.cuda.OutOfMemoryError:
        wanted = torch.Size(shape).numel() * kind.itemsize
        fail(KernelMemoryError, f"cuda:{device} has no room for the {wanted:,} bytes that this call needs")


@atexit.register
def _report_last_failure() -> None:
    try:
        _core.synchronise_gpus()
    except Error as error:
        print(f"tilewright: a kernel failed on the GPU, and no later call raised it:\n{error}", file=sys.stderr)


def architectures_of(target: str) -> tuple[str, ...]:
    """Empty if the target is no GPU."""
    return _ARCHITECTURES if target == "cuda" else (target,) if re.fullmatch(r"sm_([89]\d|1\d\d)", target) else ()


@dataclass(frozen=True)
class CudaKernel(CompiledKernel):
    """A kernel as CUDA C++.

    Attributes:
        cubins: Its machine code, by architecture.
    """

    cubins: dict[str, bytes] = field(repr=False)

    @staticmethod
    def _of(name: str, target: str, call: _core.Call) -> CudaKernel:
        graphs = call.lower(chip="cuda")
        source = _core.cuda_source(graphs[-1])
        try:
            cubins = {each: _core.compile_cubin(source, each) for each in architectures_of(target)}
        except Error as error:
            fail(type(error), error.message)
        return CudaKernel(name, target, source, stage_texts(graphs), cubins)
