"""What the native launches ask of Python."""

from __future__ import annotations

import torch

from pypto._kernel import cuda
from tilewright import KernelValueError
from tilewright._caller import announce, fail
from tilewright._interop import arrays

_SUBJECT = "an argument of a compiled graph"


def gpu_of(device: torch.device) -> int | None:
    return (device.index or 0) if device.type == "cuda" else None


class Host:
    _cuda = cuda
    _notify = staticmethod(announce)

    @staticmethod
    def _plain(tensor: torch.Tensor, is_written: bool) -> torch.Tensor:
        if tensor._is_zerotensor():
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        adapted = arrays.adapt(tensor, _SUBJECT, is_tensor=True)
        if is_written and adapted.obstacle:
            fail(KernelValueError, f"{_SUBJECT} is written, but {adapted.obstacle}")
        return adapted.value
