"""The places where Python keeps a value, behind one interface."""

from __future__ import annotations

import collections
import operator
import re
import sys
import types
from dataclasses import dataclass
from typing import Any

from pypto._recording.interface import ABSENT
from pypto._session import context, factories
from tilewright._core import ErrorKind

_LARGEST_COMPARED_ARRAY = 1 << 20


@dataclass(frozen=True)
class Undefined:
    """The value of a name that could not be taken across the edge of a loop or branch. The name is left unbound."""

    reason: str
    line: int | None = None


class Place:
    """`get` gives ABSENT for no value, and `set` takes it."""

    def __init__(self, holder: Any, name: str) -> None:
        self.holder, self.name = holder, name

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def same(self, a: Any, b: Any) -> bool:
        """Whether two results of `get` show no change."""
        return a is b


class UndefinedVariables(dict[int, tuple[Place, Undefined]]):
    """Why each was left unbound, by the id of its cell."""

    def named_in(self, error: NameError) -> Undefined | None:
        name = unbound_name(error)
        return next((undefined for place, undefined in reversed(self.values()) if place.name == name), None)


def unbound_name(error: NameError) -> str | None:
    found = re.search("'(.+?)'", str(error))
    return found[1] if found else None


class Cell(Place):
    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            undefined = context.state(UndefinedVariables).get(id(self.holder)) if context.active() else None
            return ABSENT if undefined is None else undefined[1]

    def set(self, value: Any) -> None:
        undefined = context.state(UndefinedVariables)
        undefined.pop(id(self.holder), None)
        self.holder.cell_contents = value
        if isinstance(value, Undefined):
            undefined[id(self.holder)] = (self, value)
        if value is ABSENT or isinstance(value, Undefined):
            del self.holder.cell_contents


class Entry(Place):
    """A global variable, or another entry of a namespace."""

    def get(self) -> Any:
        return self.holder.get(self.name, ABSENT)

    def set(self, value: Any) -> None:
        self.holder[self.name] = value
        if value is ABSENT:
            del self.holder[self.name]


class Attribute(Place):
    """An attribute of a class, or a slot of an instance."""

    def get(self) -> Any:
        if isinstance(self.holder, type):
            return vars(self.holder).get(self.name, ABSENT)
        return getattr(self.holder, self.name, ABSENT)

    def set(self, value: Any) -> None:
        base = type if isinstance(self.holder, type) else object
        base.__setattr__(self.holder, self.name, value)
        if value is ABSENT:
            base.__delattr__(self.holder, self.name)


class Contents(Place):
    """All that a list, deque, set or dict holds: as a tuple, a frozenset or a dict."""

    def get(self) -> Any:
        if isinstance(self.holder, dict):
            return dict(self.holder)
        return frozenset(self.holder) if isinstance(self.holder, set) else tuple(self.holder)

    def set(self, value: Any) -> None:
        self.holder.clear()
        if isinstance(self.holder, dict):
            for key, item in value.items():
                self.holder[key] = item
        elif isinstance(self.holder, set):
            self.holder.update(value)
        else:
            self.holder.extend(value)

    def same(self, a: Any, b: Any) -> bool:
        if isinstance(a, frozenset):
            return bool(a == b)
        if isinstance(a, dict):
            return list(a) == list(b) and all(map(operator.is_, a.values(), b.values()))
        return len(a) == len(b) and all(map(operator.is_, a, b))


class Data(Place):
    """The elements of a host array. A change can be seen, but neither merged nor undone."""

    def get(self) -> Any:
        if hasattr(self.holder, "is_inference"):
            return None if self.holder.is_inference() else repr(self.holder._version)
        if isinstance(self.holder, bytearray):
            return bytes(self.holder)
        return self.holder.tobytes() if self.holder.nbytes <= _LARGEST_COMPARED_ARRAY else None

    def set(self, value: Any) -> None:
        factories.need(self.holder)
        context.fail(
            ErrorKind.Unsupported, f"{self.name} is a host array, which a run-time loop or branch cannot change"
        )

    def same(self, a: Any, b: Any) -> bool:
        return bool(a == b)


CONTAINERS = (list, dict, set, collections.deque)


def is_host_array(value: object) -> bool:
    kinds = [
        getattr(sys.modules.get(module), name, bytearray)
        for module, name in (("numpy", "ndarray"), ("torch", "Tensor"))
    ]
    return isinstance(value, (bytearray, *kinds))


def cells_of(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
