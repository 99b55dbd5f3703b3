"""What the debug modes and the tracers know of a recording."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from tilewright import _core

from .assumptions import Assumptions
from .calling import Calling
from .probes import Probe


@dataclass
class Seen:
    """What a debug mode has made of a recording's calls, for `Kernel.show`."""

    programs: list[dict[str, Any]] = field(default_factory=list)
    swimlane: Callable[[], str] | None = None  # Of the latest launch.


@dataclass(frozen=True)
class Notes:
    kernel: str
    arguments: list[str]  # The names of the program's parameters, up to its results.
    tensors: list[int]  # The positions among them of the tensors.
    probes: list[Probe]
    chip: str | None  # What the simulator is, if the kernel runs on it.
    calling: Calling
    program: _core.Program
    assumptions: Assumptions
    stops: bool  # Whether `compile_stage` keeps it from running.
    # Makes a kernel that runs as this recording does, of a program, the names of its arguments, and its probes.
    derived: Callable[[_core.Program, list[str], list[Probe]], Any]
    derivatives: dict[Hashable, Any] = field(default_factory=dict)  # Whatever `gradients` has made of it.
    seen: Seen = field(default_factory=Seen)

    @property
    def target(self) -> _core.Target:
        """What the tools that work on the host compile for."""
        return _core.AscendTarget.named(self.chip) if self.chip else _core.CpuTarget.of_host()

    def name(self, slot: int) -> str:
        return self.arguments[slot] if slot < len(self.arguments) else f"result {slot - len(self.arguments)}"
