"""What candidates are ranked by."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilewright import _core

_SAMPLE_SECONDS = 0.02


class Measure(NamedTuple):
    seconds: Callable[[_core.Call], float]  # It must leave the call's arguments unchanged.
    machine: str  # What those seconds hold for. Each machine has its own winners.
    is_noisy: bool


def measure_for(example: _core.Call) -> Measure:
    """The time on this machine or, for a kernel that runs on the simulator, its estimate."""
    chip = example.notes.chip
    if chip is None:
        return Measure(lambda call: call.time(_SAMPLE_SECONDS), f"cpu {_core.host_isa()}", True)
    machine = f"{chip} {_core.tilelib_digest()}"
    return Measure(lambda call: _core.AscendKernel(call, chip).simulate(call, False).microseconds / 1e6, machine, False)
