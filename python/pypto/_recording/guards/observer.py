"""Notices when one of the user's functions runs without having been rewritten, as when a library calls it."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Sequence
from typing import Any


class Observer:
    """It slows Python down, so it starts only when there is such a function to expect.

    Args:
        on_call: Takes the new frame, and the functions that have its code.
    """

    def __init__(self, on_call: Callable[[types.FrameType, Sequence[types.FunctionType]], None]) -> None:
        self._on_call = on_call
        self._expected: dict[int, list[types.FunctionType]] = {}
        self._install: Callable[[Any], None] | None = None
        self.is_blind = False
        """Whether calls may have gone unnoticed, because a profiler and a debugger hold both of Python's hooks."""

    def expect(self, function: types.FunctionType) -> None:
        functions = self._expected.setdefault(id(function.__code__), [])
        if function not in functions:
            functions.append(function)
        if self._install is None:
            self._install = sys.setprofile if sys.getprofile() is None else None if sys.gettrace() else sys.settrace
            self.is_blind |= self._install is None
            if self._install is not None:
                self._install(self._notice)

    def _notice(self, frame: types.FrameType, event: str, _: object) -> None:
        if event == "call" and (functions := self._expected.get(id(frame.f_code))):
            self._on_call(frame, functions)

    def stop(self) -> None:
        if self._install is not None:
            if (sys.getprofile() if self._install is sys.setprofile else sys.gettrace()) == self._notice:
                self._install(None)
            else:
                self.is_blind = True
        self._install = None
