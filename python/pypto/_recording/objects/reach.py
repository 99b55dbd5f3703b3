"""Finds the places that some code can read or write, by following the names that it mentions."""

from __future__ import annotations

import dis
import enum
import functools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pypto._recording.objects import places
from pypto._recording.rewriting.source import code_objects
from tilewright._library_code import is_library_class, is_library_namespace

_ATOMS = frozenset({int, float, bool, complex, str, bytes, range, types.NoneType})
_NOT_CALLED_ON_INSTANCES = frozenset({"__init__", "__post_init__", "__new__", "__repr__", "__str__", "__del__"})


class _Mentions(NamedTuple):
    globals: tuple[str, ...]
    loaded: frozenset[str]
    """Attributes, and strings that could name one."""
    stored: frozenset[str]
    """Attributes and globals."""
    imported: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def _mentions(code: types.CodeType) -> _Mentions:
    instructions = [instruction for inner in code_objects(code) for instruction in dis.get_instructions(inner)]

    def named(*opnames: str) -> tuple[str, ...]:
        found = (each.argval for each in instructions if each.opname in opnames and isinstance(each.argval, str))
        return tuple(dict.fromkeys(found))

    return _Mentions(
        globals=named("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"),
        loaded=frozenset(named("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM", "LOAD_CONST")),
        stored=frozenset(named("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL")),
        imported=named("IMPORT_NAME"),
    )


class Reach:
    """Collects places, starting from those given to `add` and `follow`.

    Args:
        for_writes: Whether to collect what may be changed, and not only what may be read.
    """

    def __init__(self, *, for_writes: bool) -> None:
        self.places: list[places.Place] = []
        self.objects: dict[int, object] = {}
        self._for_writes = for_writes
        self._attributes: set[str] = set()
        self._stored: set[str] = set()
        self._known: set[tuple[int, str | None]] = set()
        self._owners: list[tuple[Any, str]] = []
        self._pending: list[tuple[object, str]] = []

    def mention(self, attributes: Iterable[str], *, stored: bool = False) -> None:
        self._attributes.update(attributes)
        if stored:
            self._stored.update(attributes)

    def add(self, place: places.Place) -> None:
        is_named = isinstance(place, places.Entry | places.Attribute)
        key = (id(place.holder), place.name if is_named else None)
        if key not in self._known:
            self._known.add(key)
            self.places.append(place)
            if is_named or isinstance(place, places.Cell):
                self.follow(place.get(), f"`{place.name}`")

    def follow(self, value: object, name: str) -> None:
        if type(value) not in _ATOMS and id(value) not in self.objects:
            self.objects[id(value)] = value
            self._pending.append((value, name))

    def follow_code(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        mentions = _mentions(code)
        self.mention(mentions.loaded)
        if self._for_writes:
            self.mention(mentions.stored, stored=True)
        for name in mentions.globals:
            if name in namespace or name in mentions.stored:
                self.add(places.Entry(namespace, name))
        for name in mentions.imported:
            self.follow(sys.modules.get(name), f"`{name}`")

    def add_attribute(self, owner: Any, name: str) -> None:
        """Adds where that attribute is, or would be."""
        if isinstance(owner, type) or not hasattr(owner, "__dict__"):
            self.add(places.Attribute(owner, name))
        else:
            self.add(places.Entry(vars(owner), name))

    def finish(self) -> list[places.Place]:
        while True:
            while self._pending:
                self._open(*self._pending.pop())
            for owner, name in self._owners:
                self._open_attributes(owner, name)
            if not self._pending:
                return self.places

    def _open(self, value: Any, name: str) -> None:
        if isinstance(value, types.FunctionType) and not is_library_namespace(value.__globals__):
            self.follow_code(value.__code__, value.__globals__)
            for variable, cell in places.cells_of(value).items():
                self.add(places.Cell(cell, variable))
            if vars(value):
                self._owners.append((value, name))
        elif isinstance(value, types.ModuleType):
            if not is_library_namespace(vars(value)):
                self._owners.append((value, name))
        elif isinstance(value, type):
            self._open_class(value, name, is_called=True)
        elif places.is_host_array(value):
            self.add(places.Data(value, name))
        elif not isinstance(value, enum.Enum) and _has_user_attributes(value):
            self._owners.append((value, name))
            self._open_class(type(value), name, is_called=False)
            if self._for_writes and hasattr(value, "__dict__"):
                self.add(places.Contents(vars(value), name))
        if isinstance(value, places.CONTAINERS):
            self.add(places.Contents(value, name))
        for part in _parts(value):
            self.follow(part, name)

    def _open_class(self, kind: type, name: str, *, is_called: bool) -> None:
        for base in kind.__mro__:
            key = (id(base), "called" if is_called else "")
            if key in self._known or is_library_class(base) or issubclass(base, enum.Enum):
                continue
            self._known.add(key)
            self.objects.setdefault(id(base), base)
            self._owners.append((base, name))
            for attribute, member in vars(base).items():
                is_special = attribute.startswith("__") and isinstance(member, types.FunctionType)
                if is_special and (is_called or attribute not in _NOT_CALLED_ON_INSTANCES):
                    self.follow(member, name)

    def _open_attributes(self, owner: Any, name: str) -> None:
        namespace = getattr(owner, "__dict__", {})
        if isinstance(owner, type | types.ModuleType | types.FunctionType):
            for attribute in sorted(namespace.keys() & self._attributes | self._stored):
                if not attribute.startswith("__"):
                    self.add_attribute(owner, attribute)
            return
        inherited = {key: member for base in type(owner).__mro__[-2::-1] for key, member in vars(base).items()}
        for attribute in sorted((namespace.keys() | inherited.keys()) & self._attributes):
            member = inherited.get(attribute)
            if isinstance(member, types.MemberDescriptorType):
                self.add(places.Attribute(owner, attribute))
            elif self._for_writes:
                self.follow(namespace.get(attribute), name)
            elif hasattr(owner, "__dict__") and not hasattr(member, "__set__") and not attribute.startswith("__"):
                self.add(places.Entry(namespace, attribute))
        if "__getitem__" in inherited and _is_torch_module(owner):
            self.follow(owner._modules, name)
        if "__getattr__" in inherited:
            # As in torch.nn.Module, which keeps its children in a dict.
            for table in (item for item in list(namespace.values()) if isinstance(item, dict)):
                for attribute in sorted(table.keys() & self._attributes):
                    self.add(places.Entry(table, attribute))


def _is_torch_module(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _has_user_attributes(value: object) -> bool:
    if _is_torch_module(value):
        return True
    return type(value).__name__ in ("SimpleNamespace", "Namespace") or not is_library_class(type(value))


def _parts(value: Any) -> Iterator[object]:
    """What a container or a wrapper holds."""
    if isinstance(value, (tuple, frozenset, *places.CONTAINERS)):
        items = value.values() if isinstance(value, dict) else value
        if not _ATOMS.issuperset(map(type, items)):
            yield from items
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, types.BuiltinMethodType):
        yield value.__self__
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, *value.keywords.values())
    elif isinstance(value, property):
        yield from (value.fget, value.fset)
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, types.FunctionType):
        yield from (value.__defaults__, *(value.__kwdefaults__ or {}).values(), vars(value).get("__wrapped__"))
    elif callable(value) and not isinstance(value, type):
        yield getattr(value, "__dict__", {}).get("__wrapped__")
