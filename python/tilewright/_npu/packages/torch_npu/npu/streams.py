"""Streams and events. Work is done when its call returns, which is one of the orders that a real device may take."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import torch

from tilewright._npu.missing import refusing

from .._backend import backend
from . import devices
from .devices import Device, index_of

__getattr__ = refusing("torch.npu.streams")

_DEVICE_TYPE = int(torch._C._autograd.DeviceType.PrivateUse1)


def is_current_stream_capturing() -> bool:
    is_capturing: bool = backend.is_capturing()
    return is_capturing


def _refuse_in_capture(what: str) -> None:
    if is_current_stream_capturing():
        raise RuntimeError(
            f"{what} makes the host wait for the NPU, which is not permitted while a graph is being captured"
        )


def synchronize(device: Device = None) -> None:
    index_of(device)
    _refuse_in_capture("torch.npu.synchronize")


class Stream(torch.Stream):  # type: ignore[misc]
    def __new__(cls, device: Device = None, priority: int = 0, **identity: int) -> Stream:
        arguments = identity or {"device": torch.device("npu", index_of(device)), "priority": priority}
        made: Stream = super().__new__(cls, **arguments)
        return made

    @property
    def npu_stream(self) -> int:
        """What stands for CANN's handle."""
        return int(self.stream_id)

    def record_event(self, event: Event | None = None) -> Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def synchronize(self) -> None:
        _refuse_in_capture("Stream.synchronize")

    def __repr__(self) -> str:
        return f"<torch.npu.Stream device={self.device} npu_stream={self.npu_stream:#x}>"


class Event(torch.Event):  # type: ignore[misc]
    """Its times are the host's."""

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Any:
        event = super().__new__(cls, "npu", enable_timing=enable_timing)
        event._is_timed, event._time = enable_timing, None
        return event

    def record(self, stream: torch.Stream | None = None) -> None:
        super().record(current_stream() if stream is None else stream)
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds. PyTorch's own method refuses a subclass."""
        if not self._is_timed or not end_event._is_timed:
            raise RuntimeError("both events must be made with enable_timing=True")
        if self._time is None or end_event._time is None:
            raise RuntimeError("both events must be recorded before the time between them is read")
        return (end_event._time - self._time) * 1000

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(current_stream() if stream is None else stream)

    def synchronize(self) -> None:
        _refuse_in_capture("Event.synchronize")


def _stream_of(index: int, number: int) -> Stream:
    return Stream(stream_id=number, device_index=index, device_type=_DEVICE_TYPE)


def current_stream(device: Device = None) -> Stream:
    index = index_of(device)
    return _stream_of(index, backend.get_stream(index))


def default_stream(device: Device = None) -> Stream:
    return _stream_of(index_of(device), 0)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        devices.set_device(stream.device)
        backend.set_stream(stream.device_index, stream.stream_id)


@contextlib.contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    """Makes a stream, and its device, current for a block."""
    before = [current_stream(None if stream is None else stream.device), current_stream()]
    set_stream(stream)
    try:
        yield
    finally:
        for each in before:
            set_stream(each)
