"""Starts and ends the watch on a body's reads."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from pypto._recording.guards import tensors, uninstrumented
from pypto._recording.guards.guard_set import ActiveGuards, GuardSet
from pypto._recording.guards.observer import Observer
from pypto._session import context


@contextlib.contextmanager
def watching(constants: Iterable[object]) -> Iterator[GuardSet]:
    """The lists, tuples and dicts of the constant arguments are part of the kernel's key already."""
    active, guards = context.state(ActiveGuards), GuardSet(Observer(uninstrumented.note_call))
    for constant in constants:
        guards.mark_leaves(constant)
    active.guards = guards
    try:
        with tensors.watching():
            yield guards
    finally:
        active.guards = None
        guards.observer.stop()
