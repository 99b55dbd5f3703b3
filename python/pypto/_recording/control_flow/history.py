"""What earlier recordings of a loop found out.

A loop inside another is recorded once for each of the outer one's attempts. If it started from scratch each time, a
nest would take time exponential in its depth.
"""

from __future__ import annotations

import collections
import enum
import sys
import types
from collections.abc import Hashable, Iterator
from typing import Any

from pypto._recording.objects import values
from pypto._recording.objects.places import Place
from pypto._recording.objects.values import Kind, kind_of
from pypto._recording.objects.watch import Watch
from pypto._session import context
from pypto._symbolic import RuntimeFloat, SymbolicScalar
from tilewright._library_code import is_library_namespace

PlaceKey = tuple[str, int]
"""Names a place in every recording of a loop, although each may have new cells and containers."""

_MOST_ENTRIES = 32
_LONGEST_OPENED = 256
_RUN_TIME = object()


def place_keys(watch: Watch) -> dict[Place, PlaceKey]:
    keys, counts = {}, collections.Counter[str]()
    for place in watch.places:
        keys[place] = (place.name, counts[place.name])
        counts[place.name] += 1
    return keys


def call_path() -> Hashable:
    """Tells apart the calls of one helper."""
    frame: types.FrameType | None = sys._getframe(1)
    path = []
    while frame is not None:
        if not is_library_namespace(frame.f_globals):
            path.append((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return tuple(path)


def leaves(value: Any) -> Iterator[Any]:
    """Those of one place. The lists, dicts and objects in it are places of their own."""
    items = value.values() if isinstance(value, dict) else value
    if isinstance(value, tuple | dict) and len(value) <= _LONGEST_OPENED:
        for item in items:
            yield from leaves(item) if isinstance(item, tuple) else _unless_stale(item)
    else:
        yield from _unless_stale(value)


def _unless_stale(leaf: Any) -> list[Any]:
    """An object may still hold a tensor from an earlier recording, which is an error only if it is used."""
    has_handle = kind_of(leaf) is Kind.TENSOR or isinstance(leaf, RuntimeFloat)
    return [] if has_handle and not context.session().builder.has(leaf._value) else [leaf]


def _traits(value: Any) -> Iterator[object]:
    """The types of a value's leaves, and whatever else is known of them while recording."""
    for leaf in leaves(value):
        kind = kind_of(leaf)
        if kind is Kind.TENSOR:
            yield values.describe(leaf)
        elif isinstance(leaf, SymbolicScalar):
            yield from (kind, repr(leaf._expression.constant) if leaf.is_concrete() else _RUN_TIME)
        elif kind in values.NUMBERS:
            yield from (kind, _RUN_TIME if isinstance(leaf, RuntimeFloat) else repr(leaf))
        else:
            yield leaf if type(leaf) is str or isinstance(leaf, enum.Enum) else type(leaf).__name__
        yield True if values.presence_of(leaf).constant is not None else _RUN_TIME


class Signature:
    """The values that a loop can reach as it starts."""

    def __init__(self, watch: Watch) -> None:
        self._traits = {
            key: list(_traits(watch.initial[place]))
            for place, key in place_keys(watch).items()
            if not watch.is_dead_at_head(place)
        }

    def covers(self, earlier: Signature) -> bool:
        """Whether what held then still does. A value may have become a run-time one, but not the reverse."""
        pairs = ((self._traits.get(key, ()), traits) for key, traits in earlier._traits.items())
        return all(
            len(now) == len(then) and all(a is _RUN_TIME or a == b for a, b in zip(now, then)) for now, then in pairs
        )


class History:
    """A finding is only a first guess, which the next recording tests."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, collections.deque[tuple[Signature, Any]]] = {}

    def knows(self, key: Hashable) -> bool:
        return key in self._entries

    def recall(self, key: Hashable, signature: Signature | None) -> Any:
        entries = self._entries.get(key, ())
        return next((finding for then, finding in entries if signature and signature.covers(then)), None)

    def note(self, key: Hashable, signature: Signature | None, finding: Any) -> None:
        entries = self._entries.setdefault(key, collections.deque(maxlen=_MOST_ENTRIES))
        if signature is not None:
            entries.appendleft((signature, finding))
