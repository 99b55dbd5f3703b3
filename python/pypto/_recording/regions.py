"""What a recording knows of the run-time loops and branches that are open."""

from __future__ import annotations

import functools
import re
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from pypto._recording import context
from pypto._recording.places import Cell, Lost
from tilewright._core import ErrorKind, Sym

if TYPE_CHECKING:
    from pypto._recording.carries import Form
    from pypto._recording.copies import Snapshot
    from pypto._recording.iteration import PythonLoop
    from pypto._recording.tracing import TracedLoop
    from pypto._recording.watch import Watch
    from pypto._tensor import Tensor


def unbound_name(error: NameError) -> str | None:
    found = re.search("'(.+?)'", str(error))
    return found[1] if found else None


class Regions:
    def __init__(self) -> None:
        self.open: list[Watch] = []
        self.consumers: list[PythonLoop] = []
        """The `for` statements that are waiting for their iterator."""
        self.traced: list[TracedLoop] = []
        self.lost: dict[int, tuple[Cell, Lost]] = {}
        self.settled_forms: dict[tuple[int, bool], dict[str, Form]] = {}
        self.failed_retries = 0
        self.pinned: list[tuple[Snapshot, tuple[str, int]]] = []
        """Containers that must not change, each with the line that copied it."""
        self._tensors: dict[int, weakref.ref[Tensor]] = {}
        self._dropped: list[int] = []

    def leave(self, watch: Watch) -> None:
        if self.open[-1] is not watch:
            self.refuse_unfinished()
        self.open.pop()

    def refuse_unfinished(self) -> NoReturn:
        self.open[-1].fail(
            "this run-time loop or branch was left before its end: by an exception that was caught outside it, or by a "
            "`break` or `return` that cannot be recorded"
        )

    def decide(self, condition: Sym) -> bool:
        """The answer for Python when it tests a symbolic value itself."""
        if self.traced:
            self.traced[-1].count_decision()
        if condition.constant is not None:
            return bool(condition.constant)
        if self.traced and self.traced[-1].split_on(condition):
            return True
        context.fail(
            ErrorKind.Unsupported,
            "this condition is known only when the kernel runs, but Python needs its value here. Test it in an `if` or "
            "a conditional expression, in a function that is called directly and whose source can be read",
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
        is_random = type(owner).__module__.startswith(("random", "numpy.random"))
        if is_random and any(statement.site.is_loop for watch in self.open for statement in watch.statements):
            context.fail(
                ErrorKind.Unsupported,
                "this draws a random number while recording, so every iteration would get the same one. Use "
                "pypto.uniform or pypto.normal, or draw it before the loop",
            )

    def explain_unset(self, error: NameError, assigned: frozenset[str]) -> None:
        name = unbound_name(error)
        if name in assigned and all(place.name != name for place, _ in self.lost.values()):
            error.args = (
                f"{error}. If an earlier iteration of the run-time loop sets it, give it a value of that type "
                "before the loop",
            )

    def check_pinned(self) -> None:
        for snapshot, position in self.pinned:
            if snapshot.has_changed():
                context.fail_at(
                    position,
                    ErrorKind.Unsupported,
                    "this picks at run time between Python containers, and one of them is changed afterwards. Use "
                    "tuples, or pick a copy",
                )

    def watch_tensors(self, *tensors: Tensor) -> None:
        """Lets the builder know when these are gone, so that it stops keeping their twins up to date."""
        for tensor in tensors:
            if tensor._value not in self._tensors:
                callback = functools.partial(_note_dropped, self._dropped, tensor._value)
                self._tensors[tensor._value] = weakref.ref(tensor, callback)

    def release_dropped_tensors(self) -> None:
        while self._dropped:
            context.session().builder.release(self._dropped.pop())


def _note_dropped(dropped: list[int], handle: int, _: object) -> None:
    dropped.append(handle)
