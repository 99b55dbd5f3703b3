"""What candidates are ranked by."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilewright import _core

from ..ascend.simulation import executable_for

_SAMPLE_SECONDS = 0.02


class Measure(NamedTuple):
    seconds: Callable[[_core.Call], float]  # It must leave the call's arguments unchanged.
    machine: str  # What those seconds hold for. Each machine has its own winners.
    is_noisy: bool


def measure_for(example: _core.Call) -> Measure:
    """The time on this machine or, for a kernel that runs on the simulator, its estimate."""
    target = example.notes.target
    if example.notes.chip is None:
        return Measure(lambda call: call.time(_SAMPLE_SECONDS), f"{target.name} {target.architecture}", True)
    machine = f"{target.name} {_core.tilelib_digest()}"
    return Measure(lambda call: executable_for(call, target).simulate(call, False).microseconds / 1e6, machine, False)
