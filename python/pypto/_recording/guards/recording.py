"""Starts and ends the watch on a body's reads."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from pypto._recording.guards import tensors, unseen
from pypto._recording.guards.ledger import ActiveLedger, Ledger
from pypto._recording.guards.observer import Observer
from pypto._session import context


@contextlib.contextmanager
def watching(constants: Iterable[object]) -> Iterator[Ledger]:
    """The lists, tuples and dicts of the constant arguments are part of the kernel's key already."""
    active, ledger = context.state(ActiveLedger), Ledger(Observer(unseen.note_call))
    for constant in constants:
        ledger.mark_leaves(constant)
    active.ledger = ledger
    try:
        with tensors.watching():
            yield ledger
    finally:
        active.ledger = None
        ledger.observer.stop()
