"""What a call does under `RunMode.SIM`."""

from __future__ import annotations

import sys
from typing import cast

from tilewright import Error, InternalError, _core
from tilewright._caller import announce

from ..settings import Settings
from .estimate import Estimate


def executable_for(call: _core.Call, target: _core.Target) -> _core.AscendExecutable:
    return cast("_core.AscendExecutable", call.compile(target))


class Simulation:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._refused: set[object] = set()
        self._by_source: dict[tuple[str, str], _core.AscendExecutable] = {}
        self._reported: set[object] = set()

    def kernel_for(self, call: _core.Call) -> _core.AscendExecutable | None:
        """One object for calls that get the same source. None if the call is to run without the simulator."""
        key = call.variant, _core.ascend_examples(call, True)
        if _core.interpreter_requested() or _core.compiler_command() is None or key in self._refused:
            return None
        try:
            made = executable_for(call, call.notes.target)
        except Error as error:
            # A program that names no chip may only want its values, as it would get them on any machine.
            if self._settings.soc_version or isinstance(error, InternalError):
                raise
            self._refused.add(key)
            announce(f"the kernel '{call.notes.kernel}' runs on the CPU, and not on the simulator: {error}")
            return None
        return self._by_source.setdefault((made.source, made.launcher), made)

    def run(self, call: _core.Call, kernel: _core.AscendExecutable) -> _core.Timeline:
        timeline = kernel.simulate(call, True)
        if kernel not in self._reported:
            self._reported.add(kernel)
            print(f"{call.notes.kernel}: an estimated {Estimate._of(kernel.chip, timeline)}", file=sys.stderr)
        return timeline
