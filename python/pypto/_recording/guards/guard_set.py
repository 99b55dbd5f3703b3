"""The guards of one recording, and the objects that it has met outside."""

from __future__ import annotations

import contextlib
import enum
import itertools
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from pypto._recording.guards import kinds
from pypto._recording.guards.observer import Observer
from pypto._recording.interface import ABSENT, Read
from pypto._recording.objects import values
from pypto._session import context
from pypto._session.grad_mode import grad_mode, is_query
from pypto._shape import Shape
from tilewright._core import ErrorKind, Guard, GuardKind

Line = tuple[str, int]
EVERYTHING = object()
_DEEPEST = 32
_NEVER = Guard(GuardKind.Result, bool, (), True)


def _identity(value: object) -> Hashable:
    if type(value) is tuple:
        return tuple(map(_identity, value))
    return (type(value).__name__, repr(value)) if type(value) in kinds.ATOMS else id(value)


def guard_on(kind: GuardKind, holder: object, key: object, value: object, *, is_copy: bool = False) -> Guard:
    return Guard(kind, holder, key) if value is ABSENT else Guard(kind, holder, key, value, is_copy)


class Checkpoint(NamedTuple):
    reads: int
    streams: int
    done: int
    refusal: tuple[Line, str] | None


class GuardSet:
    """A guard keeps what the first read gave, so a body that changes what it read is recorded again for each call."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.is_muted = False
        self.line: Line | None = None
        """The line to blame, if that is not the one that is running."""
        self.done: dict[Hashable, object] = {}
        """Work that need not be repeated, with the objects whose ids are in the keys."""
        self._reads: dict[Hashable, Read] = {}
        self._updates: dict[int, dict[object, Guard]] = {}
        self._outside: dict[int, object] = {}
        self._reset: dict[int, object] = {}
        self._streams: list[tuple[Read, str]] = []
        self._refusal: tuple[Line, str] | None = None

    def _position(self) -> Line:
        return self.line or context.position()

    def is_first(self, purpose: str, value: object) -> bool:
        key = (purpose, id(value))
        is_first = key not in self.done
        self.done[key] = value
        return is_first

    # What is outside.

    def is_outside(self, value: object) -> bool:
        is_shared = issubclass(type(value), type | types.ModuleType | enum.Enum)
        return id(value) in self._outside or (is_shared and not kinds.is_immutable(value))

    def mark(self, value: Any) -> None:
        kind = type(value)
        if kind in kinds.ATOMS or id(value) in self._outside or id(value) in self._reset:
            return
        self._outside[id(value)] = value
        if issubclass(kind, tuple | frozenset):
            for item in (tuple if issubclass(kind, tuple) else frozenset).__iter__(value):
                self.mark(item)
        elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            self.mark(value.__self__)
            self.mark(getattr(value, "__func__", None))

    def mark_leaves(self, value: Any, depth: int = 0) -> None:
        """For a value whose lists, tuples and dicts are compared by their contents."""
        if type(value) not in (list, tuple, dict) or depth == _DEEPEST:
            self.mark(value)
        elif self.is_first("leaves", value):
            for item in [*value, *value.values()] if type(value) is dict else value:
                self.mark_leaves(item, depth + 1)

    def note_reset(self, value: object) -> None:
        """The body has set all of its state, as by `clear`, `seed` or `class`, so what it was does not matter."""
        self._reset[id(value)] = value
        self._outside.pop(id(value), None)
        self._updates.pop(id(value), None)

    def was_reset(self, value: object) -> bool:
        return id(value) in self._reset

    def is_constant(self, value: Any) -> bool:
        """Whether a guard can pass it again at a launch."""
        if type(value) is slice:
            value = (value.start, value.stop, value.step)
        if type(value) in (tuple, frozenset):
            return all(map(self.is_constant, value))
        if type(value) is Shape:
            return False
        return not values.is_recorded(value) and (kinds.is_immutable(value) or self.is_outside(value))

    # Guards.

    def _keep(self, name: Hashable, guard: Guard) -> None:
        self._reads.setdefault(name, Read(guard, *self._position(), name))

    def note(self, kind: GuardKind, holder: object, key: object = None, value: object = ABSENT) -> None:
        """Guards one read. What it gave is outside."""
        self.note_dependence(holder, key if kind in (GuardKind.Entry, GuardKind.Attribute) else EVERYTHING)
        if values.is_recorded(value) or self.was_reset(holder):
            return  # The body put it there.
        name = (kind, id(holder), _identity(key))
        if name not in self._reads:
            self._keep(name, guard_on(kind, holder, key, value))
        self.mark(value)

    def note_entry(self, table: dict[Any, Any], key: object) -> Any:
        value = dict.get(table, key, ABSENT)
        self.note(GuardKind.Entry, table, key, value)
        return value

    def note_computed(self, kind: GuardKind, holder: object, key: object, value: object) -> bool:
        """For a read that runs code, which each launch will run again. False if it then gives something else."""
        if kind is GuardKind.Attribute:
            self.note_dependence(holder, key)
        name = (kind, id(holder), _identity(key))
        for is_copy in (False, True):
            guard = guard_on(kind, holder, key, value, is_copy=is_copy)
            with context.activate(None):
                holds = guard.holds()
            if holds:
                self._keep(name, guard)
                (self.mark_leaves if is_copy else self.mark)(value)
                return True
        return False

    def ask(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any] | None:
        """Makes a call only to guard its result. None if that differs each time."""
        if is_query(function):
            grad_mode().reveal_callers()
        with context.activate(None):
            try:
                value = function(*arguments)
            except Exception:
                value = ABSENT
        return (value,) if self.note_computed(GuardKind.Result, function, arguments, value) else None

    def note_stream(self, guard: Guard, what: str) -> None:
        """For state that using it advances, which is an error."""
        self._keep(id(guard), guard)
        self._streams.append((self._reads[id(guard)], what))

    def note_update(self, holder: object, key: object, guard: Guard) -> None:
        """For the likes of `count += 1` and `log.append`, whose old value matters only if the body reads the new."""
        self.done["updated", id(holder)] = holder
        self._updates.setdefault(id(holder), {}).setdefault(key, guard)

    def note_dependence(self, holder: object, key: object = EVERYTHING) -> None:
        updates = self._updates.get(id(holder), {})
        for updated in [
            each for each in updates if key is EVERYTHING or each is EVERYTHING or _identity(each) == _identity(key)
        ]:
            guard = updates.pop(updated)
            self._keep(id(guard), guard)

    def use_once(self) -> None:
        """The recording suits this call alone."""
        self._keep(id(_NEVER), _NEVER)

    def refuse(self, what: str) -> None:
        """The error comes when the body has ended, so that the body cannot catch it."""
        self._refusal = self._refusal or (self._position(), what)

    # Undoing the guards of one call.

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(len(self._reads), len(self._streams), len(self.done), self._refusal)

    def is_broken_since(self, start: Checkpoint) -> bool:
        with context.activate(None):
            reads = itertools.islice(self._reads.values(), start.reads, None)
            return self._refusal is not start.refusal or not all(read.guard.holds() for read in reads)

    def roll_back(self, start: Checkpoint) -> None:
        for table, size in ((self._reads, start.reads), (self.done, start.done)):
            while len(table) > size:
                table.popitem()
        del self._streams[start.streams :]
        self._refusal = start.refusal

    def blame_caller(self, start: Checkpoint) -> None:
        """Moves the errors since then to the line that is running."""
        file, line = self._position()
        if self._refusal is not None and self._refusal is not start.refusal:
            self._refusal = ((file, line), self._refusal[1])
        for at in range(start.streams, len(self._streams)):
            read, what = self._streams[at]
            self._streams[at] = (read._replace(file=file, line=line), what)

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        before, self.is_muted = self.is_muted, True
        try:
            yield
        finally:
            self.is_muted = before

    def finish(self) -> list[Read]:
        if self.observer.is_blind:
            self.use_once()
        with context.activate(None):
            advanced = [((read.file, read.line), what) for read, what in self._streams if not read.guard.holds()]
            broken = next((read for read in self._reads.values() if not read.guard.holds()), None)
        for line, what in filter(None, [self._refusal, *advanced]):
            context.fail_at(
                line,
                ErrorKind.Unsupported,
                f"{what}, but the body runs only while the kernel is recorded, so later calls would keep this value. "
                "Get the value outside the kernel, and pass it as an argument",
            )
        # Were the old state to come back, a launch would not change it as the body did.
        return [*([broken._replace(guard=_NEVER)] if broken else []), *self._reads.values()]


class ActiveGuards:
    """It is set while the kernel's body runs."""

    guards: GuardSet | None = None


def current() -> GuardSet | None:
    """That of this thread's recording, unless reads do not matter now."""
    guards = context.state(ActiveGuards).guards if context.active() else None
    return None if guards is None or guards.is_muted else guards
