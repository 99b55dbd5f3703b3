"""Control of the device that kernels run on."""

from typing import Any

from tilewright import _core

from ._kernel import function_graphs

__all__ = ["_device_fini", "_device_init", "_device_run_once_data_from_host", "_device_synchronize", "synchronize"]


def synchronize() -> None:
    """Waits for every kernel launched so far, and raises a check that one has failed on a GPU or an NPU.

    On the CPU a call returns only when its kernel has finished.
    """
    _core.synchronise_gpus()
    _core.synchronise_npus()


_device_synchronize = synchronize


def _device_init() -> None:
    """Does nothing: a device is set up when a kernel first needs it."""


def _device_run_once_data_from_host(*tensors: Any) -> None:
    """Runs the graph that `pypto.function` recorded last, on tensors in the order of that call's, and waits for it."""
    function_graphs.run_latest(tensors)
    synchronize()


def _device_fini() -> None:
    """Waits for every kernel launched so far."""
    synchronize()
