"""Tells the user how far slow work has come."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

_Item = TypeVar("_Item")


def progress_bar(activity: str, total: int) -> Any:
    """A tqdm bar that is drawn only on a terminal, and leaves nothing behind."""
    from tqdm import tqdm  # Most programs never need it.

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # Its thread would run beside what is being timed.

    Bar.set_lock(threading.RLock())  # The default one would fix multiprocessing's start method.
    is_terminal = sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()
    return Bar(desc=activity, total=total, leave=False, disable=not is_terminal, mininterval=0, miniters=1)


def track(activity: str, items: Iterable[_Item], total: int) -> Iterator[_Item]:
    """Shows a bar while each item is being made, and not while it is used."""
    with progress_bar(activity, total) as bar:
        for item in items:
            bar.clear()
            yield item
            bar.update()


def conclude(outcome: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # No stderr, or a closed one.
        sys.stderr.write(outcome + "\n")
