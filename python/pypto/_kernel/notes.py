"""What the debug modes know of a recording."""

from __future__ import annotations

from dataclasses import dataclass

from .calling import Calling
from .probes import Probe


@dataclass(frozen=True)
class Notes:
    kernel: str
    arguments: list[str]  # The names of the program's parameters, up to its results.
    tensors: list[int]  # The positions among them of the tensors.
    probes: list[Probe]
    chip: str | None  # What the simulator is, if the kernel runs on it.
    calling: Calling

    def name(self, slot: int) -> str:
        return self.arguments[slot] if slot < len(self.arguments) else f"result {slot - len(self.arguments)}"
