"""The devices. They are all the host, but as on a real machine an operation cannot mix their tensors."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import TypeAlias

import torch

from tilewright import KernelValueError, _npu
from tilewright._caller import fail

from .._backend import backend

Device: TypeAlias = "int | str | torch.device | None"

_USUAL_COUNT = 8  # In a server.
_MAX_COUNT = 64  # As in backend/devices.h.
# By our name for a chip: CANN's name, and torch_npu's number.
_CHIPS = {
    "ascend910b": ("Ascend910B2", 221),
    "ascend910b1": ("Ascend910B1", 220),
    "ascend910b2": ("Ascend910B2", 221),
    "ascend910b3": ("Ascend910B3", 223),
    "ascend910b4": ("Ascend910B4", 224),
    "ascend910_9391": ("Ascend910_9391", 250),
    "ascend950": ("Ascend950PR_9589", 260),
    "ascend950pr_9579": ("Ascend950PR_9579", 260),
    "ascend950pr_9589": ("Ascend950PR_9589", 260),
    "ascend950dt_9581": ("Ascend950DT_9581", 260),
}


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def init() -> None:
    """The device is ready once it has been imported."""


@functools.cache
def device_count() -> int:
    if visible := os.environ.get("ASCEND_RT_VISIBLE_DEVICES"):
        return min(len(visible.split(",")), _MAX_COUNT)
    chosen = os.environ.get("TILE_FWK_DEVICE_ID", "")
    return min(max(_USUAL_COUNT, int(chosen) + 1 if chosen.isdecimal() else 0), _MAX_COUNT)


def current_device() -> int:
    index: int = backend.get_device()
    return index


def index_of(device: Device) -> int:
    index: int | None
    if isinstance(device, str | torch.device):
        named = torch.device(device)
        if named.type != "npu":
            fail(KernelValueError, f"expected an npu device, but got {named}")
        index = named.index
    else:
        index = None if device is None else int(device)
    if index is None:
        return current_device()
    if not 0 <= index < device_count():
        raise RuntimeError(f"invalid device npu:{index}: there are {device_count()} NPUs")
    return index


def set_device(device: Device) -> None:
    if not isinstance(device, int) or device >= 0:
        backend.set_device(index_of(device))


class device:
    """Makes a device current for a block. A negative number changes nothing."""

    def __init__(self, device: Device) -> None:
        self.idx = device if isinstance(device, int) and device < 0 else index_of(device)

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        set_device(self.idx)

    def __exit__(self, *_: object) -> None:
        set_device(self.prev_idx)


class device_of(device):
    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(tensor.device if tensor.device.type == "npu" else -1)


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int


def _chip() -> tuple[str, int]:
    return _CHIPS[_npu.simulated_chip() or "ascend910b"]


def get_device_name(device: Device = None) -> str:
    index_of(device)
    return _chip()[0]


def get_soc_version() -> int:
    return _chip()[1]


def get_device_properties(device: Device = None) -> DeviceProperties:
    return DeviceProperties(get_device_name(device), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
