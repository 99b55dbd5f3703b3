"""Tells code that runs recordings without their kernels, as a replay does, when they are out of date."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextvars import ContextVar

from tilewright import KernelValueError, _core
from tilewright._caller import Line, calling_line, fail

from .._recording import Read

_capturing: ContextVar[CapturedAssumptions | None] = ContextVar("capturing", default=None)


class Assumptions:
    """What one recording read outside its arguments."""

    def __init__(self, kernel: str, reads: Sequence[Read]) -> None:
        self.kernel = kernel
        # Unlike single guards, these show the garbage collector what they hold.
        self.reads = [(_core.Guards([read.guard]), read.file, read.line) for read in reads]
        self.subjects = [
            (read.guard.kind, read.guard.holder, read.guard.key, f"{read.file}:{read.line}") for read in reads
        ]

    def first_change(self) -> str | None:
        """The line that read something that has changed since."""
        return next((f"{file}:{line}" for guard, file, line in self.reads if not guard.hold()), None)

    def note_captured(self, constants: list[object]) -> None:
        """The native launch calls this."""
        captured = _capturing.get()
        if captured is not None:
            captured.add(self, constants)


class LibraryAssumptions:
    """Those of the recordings that went into one library."""

    def __init__(self) -> None:
        self._guards: dict[Hashable, _core.Guards] = {}
        self.hold = _core.Guards([]).hold

    def add(self, reads: Sequence[Read]) -> None:
        """A body that changes what it reads may only be filling a cache, which its next recording then shows."""
        new = {read.subject: _core.Guards([read.guard]) for read in reads if read.guard.holds()}
        self._guards = new | self._guards
        broken = [read.guard for read in reads if not read.guard.holds()]
        self.hold = _core.Guards([*broken, *self._guards.values()]).hold


def _can_change(value: object) -> bool:
    return any(map(_can_change, value)) if isinstance(value, tuple) else type(value).__hash__ is None


class CapturedAssumptions:
    """Those of the launches between `begin` and `end`."""

    def __init__(self) -> None:
        self._recordings: dict[Assumptions, None] = {}
        self._reads: list[tuple[_core.Guards, str, Line]] = []
        self.hold = _core.Guards([]).hold

    def begin(self) -> None:
        _capturing.set(self)

    def add(self, assumptions: Assumptions, constants: Iterable[object]) -> None:
        self._recordings[assumptions] = None
        if changeable := tuple(filter(_can_change, constants)):
            guard = _core.Guard(_core.GuardKind.Result, tuple, (changeable,), changeable, is_copy=True)
            self._reads.append((_core.Guards([guard]), assumptions.kernel, calling_line()))

    def end(self) -> None:
        """What the block itself has changed, it would change again, so that is no reason to refuse a replay."""
        _capturing.set(None)
        for each in self._recordings:
            self._reads += [(guard, each.kernel, Line(file, line, "")) for guard, file, line in each.reads]
        self._recordings.clear()
        self._reads = [read for read in self._reads if read[0].hold()]
        self.hold = _core.Guards([guard for guard, _, _ in self._reads]).hold

    def refuse(self) -> None:
        """Call it if `hold` gives False."""
        for guard, kernel, line in self._reads:
            if not guard.hold():
                fail(
                    KernelValueError,
                    f"what the kernel '{kernel}' read at {line.file}:{line.number} has changed since it was captured. "
                    "Capture again, or pass the value as an argument and name it with graph.input",
                )
