"""What a launch on an NPU needs of PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from tilewright import _core
from tilewright._interop import arrays


def current_stream(device: int) -> int:
    """torch_npu hands its operators to CANN from a queue on the host. Reading `npu_stream` drains that queue."""
    stream: int = sys.modules["torch"].npu.current_stream(device).npu_stream
    return stream


def empty(device: int, dtype: _core.DType, shape: Sequence[int]) -> Any:
    return arrays.empty_on(f"npu:{device}", dtype, shape)
