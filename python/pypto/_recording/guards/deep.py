"""Guards all that can be reached from a value, since code that reports no reads is about to be given it."""

from __future__ import annotations

import collections.abc
import copyreg
import enum
import functools
import gc
import io
import pickle
import threading
import types
import weakref
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from pypto._recording.guards import functions, kinds, libraries, tensors
from pypto._recording.guards.guard_set import GuardSet
from pypto._recording.guards.libraries import Behaviour
from pypto._recording.interface import ABSENT
from pypto._recording.objects import values
from tilewright._core import Guard, GuardKind
from tilewright._library_code import is_library_class, is_library_namespace

_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_VIEWS: tuple[type, ...] = (types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
# What these hold is fixed when they are made.
_WRAPPERS = (tuple, frozenset, slice, functools.partial, property, staticmethod, classmethod, BaseException, *_VIEWS)


def note_contents(guards: GuardSet, container: Any) -> list[Any]:
    """Guards a list, dict, set or deque if it is outside, and gives what it holds."""
    base = next(base for base in kinds.CONTAINERS if issubclass(type(container), base))
    items = [*base.__iter__(container), *(dict.values(container) if base is dict else ())]
    if guards.is_outside(container):
        if any(map(values.is_recorded, items)):  # The body put those there.
            guards.note_dependence(container)
        else:
            guards.note(GuardKind.Contents, container)
        for item in items:
            guards.mark(item)
    return items


def functions_in(member: Any) -> Iterator[types.FunctionType]:
    if isinstance(member, types.FunctionType) and not is_library_namespace(member.__globals__):
        yield member
    elif isinstance(member, property):
        for accessor in (member.fget, member.fset, member.fdel):
            yield from functions_in(accessor)
    elif isinstance(member, functools.cached_property | functools.partialmethod | functools.singledispatchmethod):
        yield from functions_in(member.func)
    elif isinstance(member, types.FunctionType | staticmethod | classmethod) or libraries.is_memoised(member):
        yield from functions_in(getattr(member, "__wrapped__", None))


def expect(guards: GuardSet, member: Any) -> None:
    """Has the observer wait for the user's functions in a method, a property or the like."""
    for function in functions_in(member):
        if not functions.is_rewritten(guards, function):
            guards.observer.expect(function)


def expect_methods(guards: GuardSet, kind: type) -> list[Any]:
    """For a class whose methods Python or a library may call. Gives its other attributes."""
    attributes = []
    for base in kind.__mro__:
        if is_library_class(base) or not guards.is_first("methods", base):
            continue
        copyreg._slotnames(base)  # type: ignore[attr-defined]  # Which adds an attribute the first time.
        guards.note(GuardKind.Contents, kinds.namespace_of(base))
        for name, member in vars(base).items():
            expect(guards, member)
            if not name.startswith("__") and not any(functions_in(member)) and not issubclass(base, enum.Enum):
                guards.mark(None if guards.was_reset(base) else member)
                attributes.append(member)
    return attributes


def _attributes(guards: GuardSet, value: Any) -> Iterator[Any]:
    is_outside = guards.is_outside(value)
    guards.note_dependence(value)
    if is_outside and not kinds.is_fixed_class(type(value)):
        guards.note(GuardKind.Attribute, value, "__class__", value.__class__)
    is_per_thread = issubclass(type(value), threading.local)
    if type(value).__dictoffset__ or is_per_thread:
        namespace = vars(value) if is_per_thread else object.__getattribute__(value, "__dict__")
        if is_outside:
            guards.note(GuardKind.Attribute, value, "__dict__", namespace)
        yield namespace
    for name in copyreg._slotnames(type(value)) if not kinds.is_fixed_class(type(value)) else ():  # type: ignore[attr-defined]
        slot = getattr(value, name, ABSENT)
        if is_outside:
            guards.note(GuardKind.Attribute, value, name, slot)
        yield slot


def _has_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError):
        return kinds.is_a(value, "numpy", "ndarray")
    return True


def _describe_stream(value: object) -> str:
    if "random" in kinds.full_name(type(value)) or kinds.is_a(value, "torch", "Generator"):
        return "this draws a random number"
    return f"this uses a {type(value).__name__}, whose state a kernel cannot follow"


def _note_hidden_state(guards: GuardSet, value: Any, *, is_direct: bool) -> None:
    """For an outside object whose state is in native code. All that can be compared is its pickle."""
    try:
        is_iterator = isinstance(value, collections.abc.Iterator) and not isinstance(value, io.IOBase)
        state = None if is_iterator else pickle.dumps(value)
    except Exception:
        state = None
    if state is not None:
        guards.note_stream(Guard(GuardKind.Result, pickle.dumps, (value,), state), _describe_stream(value))
    elif is_direct:
        guards.refuse(_describe_stream(value))
    else:
        guards.use_once()  # It may well not have been used.


def _held(guards: GuardSet, value: Any) -> list[Any]:
    held = [each for each in gc.get_referents(value) if each is not type(value)]
    if guards.is_outside(value):
        guards.mark(tuple(held))
    return held


def _native_parts(guards: GuardSet, value: Any, *, is_direct: bool) -> Iterable[Any]:
    base, is_outside = kinds.native_base(type(value)), guards.is_outside(value)
    if base in (object, types.SimpleNamespace, threading.local) or base in kinds.ATOMS:
        return ()
    if issubclass(base, kinds.CONTAINERS):
        factory = [value.default_factory] if issubclass(base, collections.defaultdict) else []
        return [*note_contents(guards, value), *factory]
    if kinds.is_a(value, "numpy", "ndarray") or _has_buffer(value):
        items = list(value.flat) if getattr(value, "dtype", None) == "O" else []
        if is_outside:
            guards.note(GuardKind.Contents, value)
            guards.mark(tuple(items))
        return items
    if base in (ContextVar, weakref.ReferenceType):
        read = value.get if base is ContextVar else value
        return (guards.ask(read) or ()) if is_outside else _held(guards, value) if base is ContextVar else [read()]
    if issubclass(base, BaseException) and is_outside:
        guards.note(GuardKind.Attribute, value, "args", value.args)
    if base is types.GeneratorType and not is_outside:
        return ()
    is_wrapper = issubclass(base, _WRAPPERS) or base.__module__ == "operator" or libraries.is_memoised(value)
    if is_wrapper or not is_outside:
        return _held(guards, value)
    _note_hidden_state(guards, value, is_direct=is_direct)
    return ()


def _library_function_parts(guards: GuardSet, function: Any, *, is_direct: bool) -> Iterable[Any]:
    behaviour, name = libraries.behaviour_of(function), libraries.name_of(function)
    if any(functions_in(function)):  # A decorator's wrapper.
        guards.mark(vars(function))
        return [vars(function)]
    if name == "getenv":
        guards.mark(function.__globals__["environ"])
        return [function.__globals__["environ"]]
    if not is_direct or libraries.is_setter(function):
        return ()
    if behaviour is Behaviour.SETTING and libraries.is_getter(function):
        guards.ask(function)  # Most take no arguments.
    reads_variables = libraries.module_of(function) == "builtins" and name in ("eval", "exec", "globals")
    if behaviour in (Behaviour.FILE, Behaviour.UNKNOWN) or reads_variables:
        guards.refuse(f"`{name}` may give another result at each call")
    return ()


def _parts(guards: GuardSet, value: Any, *, is_direct: bool) -> Iterable[Any]:
    kind = type(value)
    if libraries.is_display(value):
        return ()
    if kind is types.FunctionType and not is_library_namespace(value.__globals__):
        if functions.is_rewritten(guards, value):
            guards.done["handed over", id(value.__code__)] = value.__code__
            return ()
        expect(guards, value)
        guards.note(GuardKind.Function, value)
        guards.mark(vars(value))
        return [vars(value)] if vars(value) else ()
    if issubclass(kind, types.ModuleType):
        namespace = vars(value)
        guards.mark(namespace)
        if is_library_namespace(namespace):
            return ()
        note_contents(guards, namespace)
        return [each for name, each in namespace.items() if is_direct and not name.startswith("__")]
    if issubclass(kind, type) and not is_library_class(value):
        members = value.__members__.values() if issubclass(value, enum.Enum) else ()
        return [*expect_methods(guards, value), *expect_methods(guards, kind), *members]
    if callable(value) and libraries.receiver_of(value) is None:
        if kind is types.MethodType and not is_library_namespace(getattr(value.__func__, "__globals__", {})):
            return [value.__func__]
        return _library_function_parts(guards, value, is_direct=is_direct)
    if kinds.is_torch_tensor(value):  # PyTorch reports the reads of its elements.
        if is_direct and guards.is_outside(value):
            tensors.note_handed_over(guards, value)
        return [*_attributes(guards, value)] if is_direct and vars(value) else ()
    if libraries.is_output(value):
        return ()
    parts = expect_methods(guards, kind)
    if issubclass(kind, enum.Enum) and all(name.startswith("_") for name in vars(value)):
        guards.mark(value._value_)
        return [*parts, value._value_]
    return [*parts, *_attributes(guards, value), *_native_parts(guards, value, is_direct=is_direct)]


def note_returned(guards: GuardSet, code: types.CodeType, value: Any) -> None:
    """A function of the body's that a library was given may be returning to that library."""
    if ("handed over", id(code)) in guards.done:
        use(guards, value)


def use(guards: GuardSet, root: Any) -> None:
    pending, seen = [root], {}
    if type(root) in _METHODS and libraries.receiver_of(root) is not None:
        function = getattr(root, "__func__", None)
        if isinstance(function, types.FunctionType) and not is_library_namespace(function.__globals__):
            pending = [function]  # The observer sees what it reads of `self`.
        root = root.__self__
    while pending:
        value = pending.pop()
        if kinds.is_immutable(value) or id(value) in seen or value is ABSENT:
            continue
        seen[id(value)] = value
        is_direct = value is root
        if type(value) in _METHODS and libraries.receiver_of(value) is not None:
            pending += [value.__self__, getattr(value, "__func__", None)]
        elif not guards.is_outside(value) or guards.is_first("used" if is_direct else "reached", value):
            pending += _parts(guards, value, is_direct=is_direct)
