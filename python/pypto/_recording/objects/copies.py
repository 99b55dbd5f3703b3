"""A list, dict or object that differs between paths is rebuilt, which is right only if it has no other name."""

from __future__ import annotations

from typing import Any, NamedTuple

from pypto._recording.objects import structure
from pypto._recording.objects.places import Contents
from pypto._recording.objects.structure import Path
from pypto._session import context
from tilewright._core import ErrorKind


class Snapshot(NamedTuple):
    container: Any
    place: Contents
    contents: Any

    def has_changed(self) -> bool:
        return not self.place.same(self.place.get(), self.contents)


class Pinned(list[tuple[Snapshot, tuple[str, int]]]):
    """Containers that must not change, each with the line that copied it."""

    def check(self) -> None:
        for snapshot, position in self:
            if snapshot.has_changed():
                context.fail_at(
                    position,
                    ErrorKind.Unsupported,
                    "this picks at run time between Python containers, and one of them is changed afterwards. Use "
                    "tuples, or pick a copy",
                )


class Copies:
    """The containers that one loop or branch rebuilt, and their copies."""

    def __init__(self) -> None:
        self.snapshots: list[Snapshot] = []
        self.sources: list[int] = []

    def add(self, value: Any, paths: list[Path], *, is_source: bool) -> None:
        for container in structure.mutable_nodes(value, paths):
            place = Contents(container if isinstance(container, list | dict) else vars(container), "")
            self.snapshots.append(Snapshot(container, place, place.get()))
            if is_source:
                self.sources.append(id(container))
