"""What rewritten code calls around each read. Each gives its argument back, or a proxy for the one access after it."""

from __future__ import annotations

import enum
import functools
import numbers
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pypto._recording.guards import accesses, calls, deep, kinds
from pypto._recording.guards.accesses import Callee
from pypto._recording.guards.clock import Reading
from pypto._recording.guards.guard_set import EVERYTHING, GuardSet, current
from pypto._recording.overloads.lookups import Lookup
from tilewright._core import Guard, GuardKind

Pattern = tuple["Pattern | None", ...]
"""A target such as `a, (b, c)`, with None for a name."""


def used(value: Any) -> Any:
    """An operand, which may be read in any way."""
    if not kinds.is_immutable(value) and (guards := current()):
        deep.use(guards, value)
    return value


def tested(value: Any) -> Any:
    if not kinds.is_immutable(value) and (guards := current()):
        accesses.measured(guards, value, bool)
    return value


def iterated(value: Any) -> Any:
    if not kinds.is_immutable(value) and (guards := current()):
        accesses.iterated(guards, value)
    return value


def searched(value: Any) -> Any:
    """The right side of `in`, or that of `**`."""
    return iterated(value) if type(value) is dict else used(value)


def unpacked(pattern: Pattern, value: Any) -> Any:
    if not any(pattern):
        return iterated(value)
    if type(value) not in (tuple, list) or len(value) != len(pattern):
        return used(value)
    for inner, item in zip(pattern, iterated(value), strict=True):
        if inner:
            unpacked(inner, item)
    return value


def each_unpacked(pattern: Pattern, items: Iterable[Any]) -> Iterator[Any]:
    return map(functools.partial(unpacked, pattern), items)


def returned(code: types.CodeType, value: Any) -> None:
    if not kinds.is_immutable(value) and (guards := current()):
        deep.note_returned(guards, code, value)


def augmented(value: Any) -> Any:
    """The left side of `+=` and its like."""
    guards = current()
    if guards is None or type(value) is not list:
        return used(value)
    if guards.is_outside(value):
        guards.note_update(value, EVERYTHING, Guard(GuardKind.Contents, value))
    return value


def shown(function: Any, argument: Callable[[], Any]) -> Any:
    """An argument of what may be `print` or a logger, in which case it may read anything."""
    guards = current()
    if guards is None or not calls.is_output(function):
        return argument()
    with guards.muted():
        value = argument()
        return value.revealed() if isinstance(value, Reading) else value


def defined(kind: Any) -> Any:
    """A class that the body has just made."""
    if isinstance(kind, type) and (guards := current()):
        guards.note_reset(kind)
        guards.note_reset(kinds.namespace_of(kind))
    return kind


class _Attributes:
    __slots__ = ("state",)

    def __init__(self, guards: GuardSet, owner: Any, callee: Callee, is_update: bool) -> None:
        object.__setattr__(self, "state", (guards, owner, callee, is_update))

    def __getattribute__(self, name: str) -> Any:
        guards, owner, callee, is_update = object.__getattribute__(self, "state")
        if not is_update:
            return accesses.attribute(guards, owner, name, callee)
        is_stored = not isinstance(kinds.member_of(type(owner), name), property)
        if is_stored and guards.is_outside(owner) and isinstance(old := getattr(owner, name), numbers.Number):
            accesses.updated(guards, owner, GuardKind.Attribute, name, old)
            return old
        return augmented(accesses.attribute(guards, owner, name, callee))

    def __setattr__(self, name: str, value: Any) -> None:
        guards, owner, *_ = object.__getattribute__(self, "state")
        member = kinds.member_of(type(owner), name)
        for setter in (member, kinds.member_of(type(member), "__set__"), kinds.member_of(type(owner), "__setattr__")):
            deep.expect(guards, setter)
        if isinstance(member, types.GetSetDescriptorType):
            deep.use(guards, value)
        setattr(owner, name, value)


class _Items:
    """`target` is the container, or the `Lookup` that stands for it."""

    def __init__(self, guards: GuardSet, target: Any, callee: Callee, is_update: bool) -> None:
        self._ledger, self._target, self._callee, self._is_update = guards, target, callee, is_update
        self._container = target._container if isinstance(target, Lookup) else target

    def __getitem__(self, index: Any) -> Any:
        guards, container = self._ledger, self._container
        if kinds.is_immutable(container):
            return self._target[index]
        is_symbolic = kinds.is_ours(type(index).__module__) and not isinstance(index, enum.Enum)
        if container is not self._target and is_symbolic:
            accesses.iterated(guards, container)
            return self._target[index]
        if not self._is_update:
            return accesses.item(guards, container, index, self._callee)
        is_tally = isinstance(container, list | dict) and guards.is_outside(container)
        if is_tally and isinstance(old := container[index], numbers.Number):
            accesses.updated(guards, container, GuardKind.Entry, index, old)
            return old
        return augmented(accesses.item(guards, container, index, self._callee))

    def __setitem__(self, index: Any, value: Any) -> None:
        deep.expect(self._ledger, kinds.member_of(type(self._container), "__setitem__"))
        if type(index) is slice or not isinstance(self._container, list | dict):
            deep.use(self._ledger, value)
        self._target[index] = value


def attributes(callee: Callee, owner: Any, is_update: bool = False) -> Any:
    guards = current()
    if guards is None or (kinds.is_immutable(owner) and not guards.is_outside(owner)):
        return owner
    return _Attributes(guards, owner, callee, is_update)


def items(callee: Callee, target: Any, is_update: bool = False) -> Any:
    guards = current()
    return target if guards is None else _Items(guards, target, callee, is_update)
