"""A rewritten `for` statement over a Python iterable, which may be a generator that holds run-time loops."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator
from typing import Any

from pypto._recording.control_flow.regions import regions
from pypto._recording.objects.watch import Statement
from pypto._session import context
from tilewright._core import ErrorKind


class _Consumers(list["PythonLoop"]):
    """The `for` statements that are waiting for their iterator."""


def with_consumers(statement: Statement, frame: types.FrameType) -> list[Statement]:
    """The statement and, if it yields, the `for` statements whose bodies then run inside it."""
    statements = [statement]
    consumers = iter(reversed(context.state(_Consumers)))
    while statements[-1].site.yields:
        consumer = next(consumers, None)
        if consumer is None or getattr(consumer.iterator, "gi_frame", None) is not frame:
            context.fail(
                ErrorKind.Unsupported,
                "a generator that yields inside a run-time loop or branch must be used directly in a `for` statement",
            )
        statements.append(consumer.statement)
        frame = consumer.frame
    return statements


class PythonLoop:
    """Runs while recording, as it would anyway."""

    def __init__(self, iterator: Iterator[Any], statement: Statement) -> None:
        self.iterator, self.statement = iterator, statement
        self._regions = regions() if context.active() else None
        self._depth = len(self._regions.open) if self._regions else 0
        self.frame: Any = None

    def __iter__(self) -> Iterator[Any]:
        is_generator = isinstance(self.iterator, types.GeneratorType)
        return self if is_generator and self._regions else self.iterator

    def __next__(self) -> Any:
        self.frame, consumers = sys._getframe(1), context.state(_Consumers)
        consumers.append(self)
        try:
            return next(self.iterator)
        finally:
            consumers.pop()
            self.frame = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def stops(self, stopped: object) -> bool:
        """Whether Python itself can leave the loop."""
        return stopped is True and (self._regions is None or len(self._regions.open) == self._depth)
