"""How much memory a device's tensors take. Nothing is cached, so what is reserved is what is allocated."""

from tilewright._npu.missing import refusing

from .._backend import backend
from .devices import Device, get_device_properties, index_of

__getattr__ = refusing("torch.npu.memory")


def memory_allocated(device: Device = None) -> int:
    return int(backend.allocated_bytes(index_of(device)))


def max_memory_allocated(device: Device = None) -> int:
    return int(backend.peak_bytes(index_of(device)))


def reset_peak_memory_stats(device: Device = None) -> None:
    backend.reset_peak(index_of(device))


memory_reserved = memory_allocated
max_memory_reserved = max_memory_allocated
reset_max_memory_allocated = reset_peak_memory_stats


def memory_stats(device: Device = None) -> dict[str, int]:
    figures = {"current": memory_allocated(device), "peak": max_memory_allocated(device)}
    kinds = "active", "allocated", "reserved"
    return {f"{kind}_bytes.all.{name}": figure for kind in kinds for name, figure in figures.items()}


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The bytes that this device's tensors leave of the host's memory, and all of them."""
    total = get_device_properties(device).total_memory
    return max(total - memory_allocated(device), 0), total


def empty_cache() -> None:
    """There is no cache."""
