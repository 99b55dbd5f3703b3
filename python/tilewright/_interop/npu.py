"""What a launch on an NPU needs of PyTorch."""

from __future__ import annotations

import atexit
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _core, _npu
from tilewright._interop import arrays
from tilewright._interop.late_failures import report_last_failure


@functools.cache
def _report_failures_at_exit() -> None:
    """Not at import, since it must come later than torch_npu's own handler, to run before that shuts CANN down."""
    atexit.register(report_last_failure, _core.synchronise_npus, "NPU")


def current_chip() -> str | None:
    """The vendor's name for the current device, if this process has a real NPU."""
    if "torch_npu" not in sys.modules or _core.emulates_npu():
        return None
    npu = sys.modules["torch"].npu
    name: str | None = npu.get_device_name(npu.current_device()) if npu.is_available() else None
    return name


def current_stream(device: int) -> int:
    """torch_npu hands its operators to CANN from a queue on the host. Reading `npu_stream` drains that queue."""
    _report_failures_at_exit()
    stream: int = sys.modules["torch"].npu.current_stream(device).npu_stream
    return stream


def empty(device: int, dtype: _core.DType, shape: Sequence[int]) -> Any:
    return arrays.empty_on(f"npu:{device}", dtype, shape)


def action_for(action: Callable[[_core.Call], bool] | None) -> Callable[[_core.Call], bool] | None:
    """What a launch on the emulated device does: its usual action, which a graph that is being captured repeats."""
    graph = _npu.capturing_graph()
    return action if graph is None else functools.partial(graph.capture_launch, action or _run)


def _run(call: _core.Call) -> bool:
    call.run()
    return True
