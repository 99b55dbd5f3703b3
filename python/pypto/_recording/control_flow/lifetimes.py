"""Tells the builder which tensors Python has dropped, so that it stops repeating writes on them as aliases."""

from __future__ import annotations

import functools
import weakref

from pypto._session import context
from pypto._tensor import Tensor


class _Tracked:
    def __init__(self) -> None:
        self.tensors: dict[int, weakref.ref[Tensor]] = {}
        self.dropped: list[int] = []


def _note_dropped(dropped: list[int], handle: int, _: object) -> None:
    dropped.append(handle)


def track(*values: object) -> None:
    """Passes over what is not a tensor of this recording."""
    tracked = context.state(_Tracked)
    for value in values:
        if isinstance(value, Tensor) and not value._is_declared_only() and value._value not in tracked.tensors:
            callback = functools.partial(_note_dropped, tracked.dropped, value._value)
            tracked.tensors[value._value] = weakref.ref(value, callback)


def release_dropped() -> None:
    dropped = context.state(_Tracked).dropped
    while dropped:
        context.session().builder.release(dropped.pop())
