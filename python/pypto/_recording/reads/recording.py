"""Starts and ends the watch on a body's reads."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from pypto._recording import context
from pypto._recording.reads import tensors, unseen
from pypto._recording.reads.ledger import Ledger
from pypto._recording.reads.observer import Observer


@contextlib.contextmanager
def watching(constants: Iterable[object]) -> Iterator[Ledger]:
    """The lists, tuples and dicts of the constant arguments are part of the kernel's key already."""
    session, ledger = context.session(), Ledger(Observer(unseen.note_call))
    for constant in constants:
        ledger.mark_leaves(constant)
    session.ledger = ledger
    try:
        with tensors.watching():
            yield ledger
    finally:
        session.ledger = None
        ledger.observer.stop()
