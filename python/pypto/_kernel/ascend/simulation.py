"""What a call does under `RunMode.SIM`."""

from __future__ import annotations

import sys

from tilewright import Error, InternalError, _core

from ..._caller import announce
from ..settings import Settings
from .estimate import Estimate


class Simulation:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kernels: dict[object, _core.AscendKernel | None] = {}
        self._by_source: dict[tuple[str, str], _core.AscendKernel] = {}
        self._reported: set[object] = set()

    def kernel_for(self, call: _core.Call) -> _core.AscendKernel | None:
        """None if the call is to run as it would without the simulator."""
        if _core.interpreter_requested() or _core.compiler_command() is None:
            return None
        key = call.variant, _core.ascend_examples(call, True)
        if key not in self._kernels:
            self._kernels[key] = self._make(call)
        return self._kernels[key]

    def _make(self, call: _core.Call) -> _core.AscendKernel | None:
        try:
            made = _core.AscendKernel(call, call.notes.chip)
        except Error as error:
            # A program that names no chip may only want its values, as it would get them on any machine.
            if self._settings.soc_version or isinstance(error, InternalError):
                raise
            announce(f"the kernel '{call.notes.kernel}' runs on the CPU, and not on the simulator: {error}")
            return None
        return self._by_source.setdefault((made.source, made.launcher), made)

    def run(self, call: _core.Call, kernel: _core.AscendKernel) -> _core.Timeline:
        timeline = kernel.simulate(call, True)
        if kernel not in self._reported:
            self._reported.add(kernel)
            print(f"{call.notes.kernel}: an estimated {Estimate._of(kernel.chip, timeline)}", file=sys.stderr)
        return timeline
