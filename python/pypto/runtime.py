"""Control of the device that kernels run on."""

from tilewright import _core

__all__ = ["_device_synchronize", "synchronize"]


def synchronize() -> None:
    """Waits for every kernel launched so far, and raises a check that one has failed on a GPU.

    On the CPU a call returns only when its kernel has finished.
    """
    _core.synchronise_gpus()


_device_synchronize = synchronize
