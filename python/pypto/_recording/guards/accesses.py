"""Guards single reads of an object: an attribute, an item, its truth, its length or its iteration."""

from __future__ import annotations

import collections.abc
import enum
import operator
import types
from collections.abc import Callable
from typing import Any

from pypto._options import platform
from pypto._recording.guards import deep, installed, kinds, libraries
from pypto._recording.guards.guard_set import GuardSet, guard_on
from pypto._recording.interface import ABSENT
from tilewright._core import GuardKind
from tilewright._library_code import is_library_class, is_library_namespace

Callee = Callable[[Any], Any]
"""Gives what to call in place of a function."""

_PLAIN_DESCRIPTORS = (
    *(types.FunctionType, staticmethod, classmethod, types.MemberDescriptorType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)


def is_users(function: object) -> bool:
    return isinstance(function, types.FunctionType) and not is_library_namespace(function.__globals__)


def _is_accessor(function: Any) -> bool:
    """Whether to rewrite this getter. That of an installed package is rather run again at each launch."""
    return is_users(function) and not installed.is_foreign(function)


def class_member(guards: GuardSet, kind: type, name: str, bases: tuple[type, ...] | None = None) -> Any:
    for base in kind.__mro__ if bases is None else bases:
        fixed = kinds.is_fixed_class(base)
        member = vars(base).get(name, ABSENT) if fixed else guards.note_entry(kinds.namespace_of(base), name)
        if member is not ABSENT:
            return member
    return ABSENT


def _users_method(guards: GuardSet, owner: object, name: str) -> Any:
    if guards.is_outside(owner):
        guards.note(GuardKind.Attribute, owner, "__class__", owner.__class__)
    return class_member(guards, type(owner), name)


def _computed(guards: GuardSet, owner: object, read: Callable[[], Any], *guard: Any) -> Any:
    """Each launch repeats the read. If its results cannot be compared, all of the owner is guarded instead."""
    kind, holder, key = guard
    try:
        value = read()
    except Exception:
        guards.note_computed(kind, holder, key, ABSENT)
        raise
    if guards.note_computed(kind, holder, key, value):
        return value
    deep.use(guards, owner)
    return read()  # Now the observer sees it.


def _stored(guards: GuardSet, owner: object, name: str) -> Any:
    value = getattr(owner, name, ABSENT)
    guards.note(GuardKind.Attribute, owner, name, value)
    return getattr(owner, name) if value is ABSENT else value


def _of_namespace(guards: GuardSet, owner: Any, name: str) -> Any:
    """An attribute of a module or a class."""
    if isinstance(owner, types.ModuleType):
        if name in vars(owner) and kinds.member_of(type(owner), name) is ABSENT:
            return guards.note_entry(vars(owner), name)
    elif guards.was_reset(owner):
        deep.expect(guards, class_member(guards, owner, name))
        return getattr(owner, name)
    elif kinds.is_fixed_class(owner) or (issubclass(owner, enum.Enum) and name in owner.__members__):
        value = getattr(owner, name)
        guards.mark(value)
        return value
    return _computed(guards, owner, lambda: getattr(owner, name), GuardKind.Attribute, owner, name)


def _of_super(guards: GuardSet, proxy: Any, name: str, callee: Callee) -> Any:
    order = proxy.__self_class__.__mro__
    member = class_member(guards, proxy.__self_class__, name, order[order.index(proxy.__thisclass__) + 1 :])
    if isinstance(member, property) and _is_accessor(member.fget) and proxy.__self__ is not proxy.__self_class__:
        return callee(member.fget)(proxy.__self__)
    if hasattr(type(member), "__get__") and not isinstance(member, _PLAIN_DESCRIPTORS):
        deep.use(guards, proxy.__self__)
    return getattr(proxy, name)


def _missing(guards: GuardSet, owner: Any, name: str, callee: Callee) -> Any:
    """An attribute that only `__getattr__` can give."""
    fallback, is_outside = kinds.member_of(type(owner), "__getattr__"), guards.is_outside(owner)
    is_module = kinds.is_a(owner, "torch.nn", "Module") and not is_users(fallback)
    if _is_accessor(fallback) or (is_module and is_outside):
        class_member(guards, type(owner), name)
        if is_outside and type(owner).__dictoffset__:
            guards.note_dependence(owner, name)
            guards.note_entry(vars(owner), name)
    if _is_accessor(fallback):
        return callee(_users_method(guards, owner, "__getattr__"))(owner, name)
    if not is_outside:
        deep.use(guards, owner)
        return getattr(owner, name)
    # PyTorch's `__getattr__` would take as long as the rest of a launch.
    for table in ("_parameters", "_buffers", "_modules") if is_module else ():
        entries = guards.note_entry(vars(owner), table)
        if isinstance(entries, dict) and (value := guards.note_entry(entries, name)) is not ABSENT:
            return value
    return _computed(guards, owner, lambda: getattr(owner, name), GuardKind.Attribute, owner, name)


def attribute(guards: GuardSet, owner: Any, name: str, callee: Callee) -> Any:
    kind, is_outside = type(owner), guards.is_outside(owner)
    if issubclass(kind, type | types.ModuleType):
        return _of_namespace(guards, owner, name)
    if owner is platform:  # It reads options, which the kernel may set for itself, and which have their own guard.
        return getattr(owner, name)
    if kind is super:
        return _of_super(guards, owner, name, callee)
    member = kinds.member_of(kind, name)
    if issubclass(kind, enum.Enum) and name in ("name", "value") and not is_users(getattr(member, "fget", None)):
        guards.mark(owner._value_)
        return getattr(owner, name)
    is_native = isinstance(member, types.MethodDescriptorType) and not kind.__dictoffset__
    is_native |= isinstance(member, types.WrapperDescriptorType)
    is_native |= isinstance(member, types.GetSetDescriptorType) and kinds.is_torch_tensor(owner)
    if is_native or (callable(member) and libraries.is_output(owner)):
        return getattr(owner, name)
    if isinstance(kinds.member_of(kind, "__getattribute__"), types.WrapperDescriptorType):
        if isinstance(member, property) and _is_accessor(member.fget):
            return _property(guards, owner, name, callee)
        is_own = kind.__dictoffset__ != 0 and name in vars(owner)
        if member is ABSENT and not is_own and kinds.member_of(kind, "__getattr__") is not ABSENT:
            return _missing(guards, owner, name, callee)
        is_plain = isinstance(member, _PLAIN_DESCRIPTORS) or not hasattr(type(member), "__get__")
        if is_outside and is_plain:
            return _stored(guards, owner, name)
        if not is_outside and (is_plain or (not isinstance(member, property) and kinds.is_fixed_class(type(member)))):
            if not is_own:
                class_member(guards, kind, name)
            return getattr(owner, name)
    if is_outside:
        return _computed(guards, owner, lambda: getattr(owner, name), GuardKind.Attribute, owner, name)
    deep.use(guards, owner)
    return getattr(owner, name)


def _property(guards: GuardSet, owner: Any, name: str, callee: Callee) -> Any:
    try:
        return callee(_users_method(guards, owner, name).fget)(owner)
    except AttributeError:
        if kinds.member_of(type(owner), "__getattr__") is ABSENT:
            raise
        deep.use(guards, owner)
        return getattr(owner, name)


def item(guards: GuardSet, container: Any, index: Any, callee: Callee) -> Any:
    kind, is_outside = type(container), guards.is_outside(container)
    if kind is dict and is_outside and isinstance(index, collections.abc.Hashable):
        guards.note_entry(container, index)
    elif _is_accessor(kinds.member_of(kind, "__getitem__")):
        return callee(_users_method(guards, container, "__getitem__"))(container, index)
    elif kind is list and type(index) is slice:
        deep.note_contents(guards, container)
    elif kind is list and is_outside and type(index) is int and -len(container) <= index < len(container):
        guards.note_dependence(container, index % len(container))
        guards.note(GuardKind.Result, operator.getitem, (container, index), container[index])
    elif kind is tuple or kinds.is_torch_tensor(container) or (kind in (list, dict) and not is_outside):
        pass
    elif is_outside and guards.is_constant(index):
        guards.note_dependence(container, index)
        return _computed(
            guards, container, lambda: container[index], GuardKind.Result, operator.getitem, (container, index)
        )
    else:
        deep.use(guards, container)
    return container[index]


def updated(guards: GuardSet, holder: Any, kind: GuardKind, key: Any, old: Any) -> None:
    """For `holder.key += ...` and `holder[key] += ...`, where `holder` is outside and the value is a number."""
    if kind is GuardKind.Attribute:
        guards.note_update(holder, key, guard_on(kind, holder, key, old))
        if isinstance(holder, type | types.ModuleType):
            namespace = kinds.namespace_of(holder) if isinstance(holder, type) else vars(holder)
            guards.note_update(namespace, key, guard_on(kind, holder, key, old))
    else:
        position = key % len(holder) if isinstance(holder, list) else key
        guards.note_update(holder, position, guard_on(GuardKind.Result, operator.getitem, (holder, key), old))


def measured(guards: GuardSet, value: Any, measure: Callable[[Any], Any]) -> None:
    """For `len` and `bool`."""
    kind = type(value)
    if kinds.is_immutable(value) or kind is tuple or kinds.is_torch_tensor(value):
        return
    if kinds.member_of(kind, "__len__") is ABSENT and kinds.member_of(kind, "__bool__") is ABSENT:
        return
    if not guards.is_outside(value):
        if not kinds.is_fixed_class(kind):
            deep.use(guards, value)
        return
    guards.note_dependence(value)
    if not guards.ask(measure, value):
        deep.use(guards, value)


def iterated(guards: GuardSet, value: Any) -> None:
    kind = type(value)
    if (
        kinds.is_immutable(value)
        or kind in (tuple, frozenset)
        or kinds.is_torch_tensor(value)
        or libraries.is_display(value)
    ):
        return
    is_native = isinstance(kinds.member_of(kind, "__iter__"), types.WrapperDescriptorType)
    if is_native and issubclass(kind, kinds.CONTAINERS):
        deep.note_contents(guards, value)
    elif is_native and (issubclass(kind, tuple) or not guards.is_outside(value)):
        pass
    elif issubclass(kind, enum.EnumMeta):
        guards.mark(tuple(value))
    elif all(base is object or not is_library_class(base) for base in kind.__mro__):
        deep.expect_methods(guards, kind)
    else:
        is_collection = isinstance(value, collections.abc.Collection) and not hasattr(kind, "__next__")
        if is_native or not (is_collection and guards.is_outside(value) and guards.ask(tuple, value)):
            deep.use(guards, value)
