"""The code that a class's `forward` can reach, which a fused module passes over.

The search goes by names: whatever a function mentions is looked up in its globals, in the Python modules among them,
and in the classes of the objects that it works on. That finds more than can run, and never less.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import sys
from collections.abc import Iterable, Set
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from tilewright._core import Snapshot

from . import _origins as origins

# Python and PyTorch call these, though no `forward` names them.
_IMPLICIT = {
    *("forward", "__call__", "_call_impl", "_wrapped_call_impl", "_compiled_call_impl"),
    *("__getattr__", "__getattribute__", "__getitem__", "__contains__", "__iter__"),
    *("__add__", "__iadd__", "__sub__", "__mul__", "__imul__", "__truediv__", "__matmul__", "__neg__"),
}
# Their functions are checked, but not read: they do no arithmetic, and mention a great many names.
_NOT_READ = ("torch.nn.modules.module", "transformers.utils.logging", "transformers.utils.import_utils")
_CACHES = (
    *("DynamicCache", "DynamicLayer", "DynamicSlidingWindowLayer", "LinearAttentionLayer"),
    *("StaticCache", "StaticLayer", "StaticSlidingWindowLayer"),
)
# The implementations that the fused modules replace.
ATTENTIONS = ("sdpa", "eager", None)
EXPERTS = ("eager", "auto", "grouped_mm", "batched_mm", None)


def cache_classes() -> list[type]:
    """Those whose methods the fused modules replace."""
    home = getattr(sys.modules.get("transformers.cache_utils"), "__dict__", {})
    return [home[name] for name in _CACHES if name in home and home[name].__module__ == home["__name__"]]


def describe(value: Any, depth: int = 8) -> Any:
    """Equal for values that are alike. It can be pickled, and keeps nothing alive."""
    if value is None or isinstance(value, bool | int | float | str | bytes | torch.dtype):
        return repr(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, dict):
        value = [*value, *value.values()]
    elif isinstance(value, CodeType):
        value = value.co_code, value.co_names, value.co_consts
    elif isinstance(value, FunctionType):
        value = value.__code__, value.__defaults__, value.__kwdefaults__
    elif isinstance(value, functools.partial):
        value = value.func, value.args, value.keywords
    if isinstance(value, tuple | list) and depth:
        return [describe(each, depth - 1) for each in value]
    return getattr(value, "__qualname__", type(value).__qualname__)


class _Mentions(NamedTuple):
    """`names` has all of a function's, with the strings that `getattr` may be given. The others are parts of it."""

    names: frozenset[str]
    globals: frozenset[str]
    config_fields: frozenset[str]


@functools.cache
def _mentions(code: CodeType) -> _Mentions:
    names: set[str] = set()
    loaded: set[str] = set()
    fields: set[str] = set()
    for each in origins.codes_in(code):
        names.update(each.co_names, (text for text in each.co_consts if isinstance(text, str) and text.isidentifier()))
        instructions = list(dis.get_instructions(each))
        loaded.update(instruction.argval for instruction in instructions if instruction.opname == "LOAD_GLOBAL")
        values = [instruction.argval for instruction in instructions]
        last = [value[-1] if isinstance(value, tuple) and value else value for value in values]
        fields.update(b for a, b in itertools.pairwise(last) if a == "config" and isinstance(b, str))
    return _Mentions(frozenset(names), frozenset(loaded), frozenset(fields & names))


def _is_code(value: Any) -> bool:
    is_annotation = type(value).__module__ in ("typing", "typing_extensions")
    return (callable(value) and not is_annotation) or isinstance(value, property | classmethod)


class StockCode:
    """
    Attributes:
        names: all the attributes and globals that the code may read.
        parameters: those of all its functions.
        config_fields: the names that it reads from a config.
        replaced: the full name of something in PyTorch or transformers that is not what their source says, or None.
        unproven: a description of the code that has no such source to be checked against.
    """

    def __init__(self, kind: type, config: type | None, keys: tuple[str, ...]) -> None:
        self.names = set(_IMPLICIT)
        self.parameters: set[str] = set()
        self.config_fields: set[str] = set()
        self.replaced: str | None = None
        self.unproven: list[Any] = []
        self._package, self._keys = origins.package_of(kind), keys
        self._snapshot = Snapshot(None)
        self._visited: dict[int, Any] = {}
        self._holders: dict[int, tuple[Any, set[str]]] = {}
        self._searched: dict[int, tuple[dict[str, Any], set[str]]] = {}
        for each in (kind, torch.Tensor, *([config] if config else [])):
            self._add_class(each)
        self._search()
        if origins.is_in_library(kind) and not all(map(origins.is_intact, kind.__mro__)):
            self.replaced = f"a base of {kind.__name__}"
        for namespace, names in self._searched.values():
            self._snapshot.watch_keys(namespace, names)
        self._snapshot.finish()
        del self._visited, self._holders, self._searched

    def is_current(self) -> bool:
        return self._snapshot.holds(None)

    def _add_class(self, kind: type) -> None:
        for base in kind.__mro__[:-1]:
            self._holders.setdefault(id(base), (base, set()))

    def _search(self) -> None:
        """A method may mention further names, and those may be further methods."""
        while unfinished := [(holder, done) for holder, done in self._holders.values() if not self.names <= done]:
            for holder, done in unfinished:
                names = sorted(self.names - done)
                done.update(names)
                self._search_class(holder, names) if isinstance(holder, type) else self._search_object(holder, names)
            if self.parameters & {"cache", "past_key_values", "cache_params"}:
                for kind in cache_classes():
                    self._add_class(kind)
        for holder, done in self._holders.values():
            if isinstance(holder, type):
                self._snapshot.watch_class(holder, done)

    def _search_class(self, kind: type, names: list[str]) -> None:
        is_checked, held = origins.is_in_library(kind), vars(kind)
        for name in names if not origins.is_plumbing(kind) else ():
            if name in held:
                self._take(held[name], name, (kind.__module__, kind.__name__) if is_checked else None)
            elif is_checked and origins.is_defined(kind, name):
                self.replaced = f"{kind.__module__}.{kind.__name__}.{name}"

    def _search_object(self, holder: Any, names: list[str]) -> None:
        for name, value in self._look_up(vars(holder), names):
            self._take_entry(value, name, type(holder).__name__)

    def _look_up(self, namespace: dict[str, Any], names: Iterable[str]) -> list[tuple[str, Any]]:
        _, searched = self._searched.setdefault(id(namespace), (namespace, set()))
        new = sorted(set(names) - searched)
        searched.update(new)
        # A registry's own `__getitem__` may build an object from the class that it holds.
        return [(name, dict.__getitem__(namespace, name)) for name in new if name in namespace]

    def _search_globals(self, namespace: dict[str, Any], wanted: Set[str], names: Set[str], passed: set[int]) -> None:
        """The Python modules that it finds are searched for all `names`, as `torch.nn.functional.silu` needs."""
        home = str(namespace.get("__name__"))
        is_checked = home in sys.modules and origins.is_in_library(sys.modules[home])
        for name, value in self._look_up(namespace, wanted):
            self._take(value, name, (home, None) if is_checked else None)
        for value in (namespace.get(name) for name in sorted(wanted)):
            if isinstance(value, ModuleType) and id(value) not in passed and not origins.is_plumbing(value):
                passed.add(id(value))
                if is_checked and not origins.is_in_library(value) and not hasattr(value, "__file__"):
                    self.replaced = f"{home}.{value.__name__}"
                self._search_globals(vars(value), names, names, passed)

    def _take(self, value: Any, name: str, home: tuple[str, str | None] | None) -> None:
        """`home` is the library's module, and perhaps class, that holds the value."""
        if home is None:
            if not isinstance(value, list | dict | set):
                self.unproven.append((name, describe(value)))
        elif _is_code(value):
            if not origins.is_original(*home, name, value):
                self._refuse(value, ".".join(filter(None, (*home, name))))
                return
        elif not origins.is_in_library(type(value)) and not origins.is_plumbing(type(value)) and name != "logger":
            self.replaced = ".".join(filter(None, (*home, name)))
        self._visit(value, name)

    def _take_entry(self, value: Any, key: str, holder: str) -> None:
        if _is_code(value) and not origins.is_registered_rightly(key, value):
            self._refuse(value, f"'{key}' in {holder}")
        elif isinstance(value, type):
            self._add_class(value)
        else:
            self._visit(value, holder)

    def _refuse(self, value: Any, name: str) -> None:
        self.replaced = name
        for function in origins.unwrapped(value):
            if isinstance(function, FunctionType):
                self._snapshot.watch_function(function)  # Its code may be put back.

    def _visit(self, value: Any, name: str) -> None:
        if id(value) in self._visited or isinstance(value, type | ModuleType):
            return
        self._visited[id(value)] = value
        if isinstance(value, dict):
            self._add_class(type(value))
            for key, entry in self._look_up(value, self._keys):
                self._take_entry(entry, key, name)
                if isinstance(entry, tuple):  # A class with its options.
                    self.replaced = f"'{key}' in {name}"
        elif _is_code(value):
            for function in origins.unwrapped(value):
                if isinstance(function, FunctionType):
                    self._visit(function, name) if function is not value else self._read(function)
                elif isinstance(function, torch.nn.Module):
                    self._look_up(vars(function), ["forward"])
                    self._add_class(type(function))
        elif isinstance(value, SimpleNamespace) or self._is_ours_to_search(value):
            self._snapshot.watch_instance(value)
            self._holders[id(value)] = value, set()
            self._add_class(type(value))

    def _is_ours_to_search(self, value: Any) -> bool:
        """Such as a registry. The objects of other packages are taken as they are."""
        return origins.package_of(type(value)) == "transformers" and hasattr(value, "__dict__")

    def _read(self, function: FunctionType) -> None:
        self._snapshot.watch_function(function)
        if function.__kwdefaults__:
            self._snapshot.watch_dict(function.__kwdefaults__, set())
        home, package = str(function.__globals__.get("__name__")), origins.package_of(function)
        is_read = home.startswith("torch.nn.") if package == "torch" else package in ("transformers", self._package)
        if not is_read or home in _NOT_READ:
            return
        code = function.__code__
        names, loaded, fields = _mentions(code)
        self.names |= names
        self.config_fields |= fields
        self.parameters.update(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        self._search_globals(function.__globals__, loaded, names, set())
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # The cell is empty.
                value = cell.cell_contents
                # transformers keeps there the kernel of another package, which stands for its own function.
                if isinstance(value, FunctionType) and origins.is_in_library(function) and name != "implementation":
                    self.replaced = self.replaced if origins.is_intact(value) else f"{home}.{function.__qualname__}"
                self._take(value, name, None)


_found: dict[tuple[Any, ...], StockCode] = {}
_MOST_KEPT = 512


def stock_code_of(module: torch.nn.Module) -> StockCode:
    config = vars(module).get("config")
    # Of a registry, only the entries that the module selects can run.
    settings = getattr(config, "__dict__", {})
    selected = [settings.get(f"_{kind}_implementation_internal") for kind in ("attn", "experts")]
    selected.append(vars(module).get("activation"))
    keys = tuple(key for key in selected if isinstance(key, str) and key in (*ATTENTIONS, *EXPERTS, "silu", "swish"))
    identity = type(module), None if config is None else type(config), keys
    code = _found.get(identity)
    if code is None or not code.is_current():
        if len(_found) >= _MOST_KEPT:
            _found.clear()
        code = _found[identity] = StockCode(*identity)
    return code
