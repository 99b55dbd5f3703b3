"""The run-time loops and branches that are open."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NoReturn

from pypto._recording.objects.watch import Watch
from pypto._session import context
from tilewright._core import ErrorKind


class Regions:
    def __init__(self) -> None:
        self.open: list[Watch] = []

    def leave(self, watch: Watch) -> None:
        if self.open[-1] is not watch:
            self.refuse_unfinished()
        self.open.pop()

    def refuse_unfinished(self) -> NoReturn:
        self.open[-1].fail(
            "this run-time loop or branch was left before its end: by an exception that was caught outside it, or by a "
            "`break` or `return` that cannot be recorded"
        )

    def check_iterator(self, iterator: object) -> None:
        if isinstance(iterator, Iterator) and any(id(iterator) in watch.objects for watch in self.open):
            context.fail(
                ErrorKind.Unsupported,
                "this advances a Python iterator from a run-time loop or branch, whose body is recorded only once. "
                "Compute the item from the loop's index instead",
            )

    def check_method(self, owner: object) -> None:
        """Refuses the library objects that change as they are used, which a watch cannot see."""
        self.check_iterator(owner)
        is_random = f"{type(owner).__module__}.".startswith(("random.", "numpy.random."))
        if is_random and any(statement.site.is_loop for watch in self.open for statement in watch.statements):
            context.fail(
                ErrorKind.Unsupported,
                "this draws a random number while recording, so every iteration would get the same one. Use "
                "pypto.uniform or pypto.normal, or draw it before the loop",
            )


def regions() -> Regions:
    return context.state(Regions)
