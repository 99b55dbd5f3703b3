"""Guards single reads of an object: an attribute, an item, its truth, its length or its iteration."""

from __future__ import annotations

import collections.abc
import enum
import operator
import types
from collections.abc import Callable
from typing import Any

from pypto._recording.guards import installed, kinds, libraries, wholes
from pypto._recording.guards.ledger import Ledger, guard_on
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


def class_member(ledger: Ledger, kind: type, name: str, bases: tuple[type, ...] | None = None) -> Any:
    for base in kind.__mro__ if bases is None else bases:
        fixed = kinds.is_fixed_class(base)
        member = vars(base).get(name, ABSENT) if fixed else ledger.note_entry(kinds.namespace_of(base), name)
        if member is not ABSENT:
            return member
    return ABSENT


def _users_method(ledger: Ledger, owner: object, name: str) -> Any:
    if ledger.is_outside(owner):
        ledger.note(GuardKind.Attribute, owner, "__class__", owner.__class__)
    return class_member(ledger, type(owner), name)


def _computed(ledger: Ledger, owner: object, read: Callable[[], Any], *guard: Any) -> Any:
    """Each launch repeats the read. If its results cannot be compared, all of the owner is guarded instead."""
    kind, holder, key = guard
    try:
        value = read()
    except Exception:
        ledger.note_computed(kind, holder, key, ABSENT)
        raise
    if ledger.note_computed(kind, holder, key, value):
        return value
    wholes.use(ledger, owner)
    return read()  # Now the observer sees it.


def _stored(ledger: Ledger, owner: object, name: str) -> Any:
    value = getattr(owner, name, ABSENT)
    ledger.note(GuardKind.Attribute, owner, name, value)
    return getattr(owner, name) if value is ABSENT else value


def _of_namespace(ledger: Ledger, owner: Any, name: str) -> Any:
    """An attribute of a module or a class."""
    if isinstance(owner, types.ModuleType):
        if name in vars(owner) and kinds.member_of(type(owner), name) is ABSENT:
            return ledger.note_entry(vars(owner), name)
    elif ledger.was_reset(owner):
        wholes.expect(ledger, class_member(ledger, owner, name))
        return getattr(owner, name)
    elif kinds.is_fixed_class(owner) or (issubclass(owner, enum.Enum) and name in owner.__members__):
        value = getattr(owner, name)
        ledger.mark(value)
        return value
    return _computed(ledger, owner, lambda: getattr(owner, name), GuardKind.Attribute, owner, name)


def _of_super(ledger: Ledger, proxy: Any, name: str, callee: Callee) -> Any:
    order = proxy.__self_class__.__mro__
    member = class_member(ledger, proxy.__self_class__, name, order[order.index(proxy.__thisclass__) + 1 :])
    if isinstance(member, property) and _is_accessor(member.fget) and proxy.__self__ is not proxy.__self_class__:
        return callee(member.fget)(proxy.__self__)
    if hasattr(type(member), "__get__") and not isinstance(member, _PLAIN_DESCRIPTORS):
        wholes.use(ledger, proxy.__self__)
    return getattr(proxy, name)


def _missing(ledger: Ledger, owner: Any, name: str, callee: Callee) -> Any:
    """An attribute that only `__getattr__` can give."""
    fallback, is_outside = kinds.member_of(type(owner), "__getattr__"), ledger.is_outside(owner)
    is_module = kinds.is_a(owner, "torch.nn", "Module") and not is_users(fallback)
    if _is_accessor(fallback) or (is_module and is_outside):
        class_member(ledger, type(owner), name)
        if is_outside and type(owner).__dictoffset__:
            ledger.note_dependence(owner, name)
            ledger.note_entry(vars(owner), name)
    if _is_accessor(fallback):
        return callee(_users_method(ledger, owner, "__getattr__"))(owner, name)
    if not is_outside:
        wholes.use(ledger, owner)
        return getattr(owner, name)
    # PyTorch's `__getattr__` would take as long as the rest of a launch.
    for table in ("_parameters", "_buffers", "_modules") if is_module else ():
        entries = ledger.note_entry(vars(owner), table)
        if isinstance(entries, dict) and (value := ledger.note_entry(entries, name)) is not ABSENT:
            return value
    return _computed(ledger, owner, lambda: getattr(owner, name), GuardKind.Attribute, owner, name)


def attribute(ledger: Ledger, owner: Any, name: str, callee: Callee) -> Any:
    kind, is_outside = type(owner), ledger.is_outside(owner)
    if issubclass(kind, type | types.ModuleType):
        return _of_namespace(ledger, owner, name)
    if kind is super:
        return _of_super(ledger, owner, name, callee)
    member = kinds.member_of(kind, name)
    if issubclass(kind, enum.Enum) and name in ("name", "value") and not is_users(getattr(member, "fget", None)):
        ledger.mark(owner._value_)
        return getattr(owner, name)
    is_native = isinstance(member, types.MethodDescriptorType) and not kind.__dictoffset__
    is_native |= isinstance(member, types.WrapperDescriptorType)
    is_native |= isinstance(member, types.GetSetDescriptorType) and kinds.is_torch_tensor(owner)
    if is_native or (callable(member) and libraries.is_output(owner)):
        return getattr(owner, name)
    if isinstance(kinds.member_of(kind, "__getattribute__"), types.WrapperDescriptorType):
        if isinstance(member, property) and _is_accessor(member.fget):
            return _property(ledger, owner, name, callee)
        is_own = kind.__dictoffset__ != 0 and name in vars(owner)
        if member is ABSENT and not is_own and kinds.member_of(kind, "__getattr__") is not ABSENT:
            return _missing(ledger, owner, name, callee)
        is_plain = isinstance(member, _PLAIN_DESCRIPTORS) or not hasattr(type(member), "__get__")
        if is_outside and is_plain:
            return _stored(ledger, owner, name)
        if not is_outside and (is_plain or (not isinstance(member, property) and kinds.is_fixed_class(type(member)))):
            if not is_own:
                class_member(ledger, kind, name)
            return getattr(owner, name)
    if is_outside:
        return _computed(ledger, owner, lambda: getattr(owner, name), GuardKind.Attribute, owner, name)
    wholes.use(ledger, owner)
    return getattr(owner, name)


def _property(ledger: Ledger, owner: Any, name: str, callee: Callee) -> Any:
    try:
        return callee(_users_method(ledger, owner, name).fget)(owner)
    except AttributeError:
        if kinds.member_of(type(owner), "__getattr__") is ABSENT:
            raise
        wholes.use(ledger, owner)
        return getattr(owner, name)


def item(ledger: Ledger, container: Any, index: Any, callee: Callee) -> Any:
    kind, is_outside = type(container), ledger.is_outside(container)
    if kind is dict and is_outside and isinstance(index, collections.abc.Hashable):
        ledger.note_entry(container, index)
    elif _is_accessor(kinds.member_of(kind, "__getitem__")):
        return callee(_users_method(ledger, container, "__getitem__"))(container, index)
    elif kind is list and type(index) is slice:
        wholes.note_contents(ledger, container)
    elif kind is list and is_outside and type(index) is int and -len(container) <= index < len(container):
        ledger.note_dependence(container, index % len(container))
        ledger.note(GuardKind.Result, operator.getitem, (container, index), container[index])
    elif kind is tuple or kinds.is_torch_tensor(container) or (kind in (list, dict) and not is_outside):
        pass
    elif is_outside and ledger.is_constant(index):
        ledger.note_dependence(container, index)
        return _computed(
            ledger, container, lambda: container[index], GuardKind.Result, operator.getitem, (container, index)
        )
    else:
        wholes.use(ledger, container)
    return container[index]


def updated(ledger: Ledger, holder: Any, kind: GuardKind, key: Any, old: Any) -> None:
    """For `holder.key += ...` and `holder[key] += ...`, where `holder` is outside and the value is a number."""
    if kind is GuardKind.Attribute:
        ledger.note_update(holder, key, guard_on(kind, holder, key, old))
        if isinstance(holder, type | types.ModuleType):
            namespace = kinds.namespace_of(holder) if isinstance(holder, type) else vars(holder)
            ledger.note_update(namespace, key, guard_on(kind, holder, key, old))
    else:
        position = key % len(holder) if isinstance(holder, list) else key
        ledger.note_update(holder, position, guard_on(GuardKind.Result, operator.getitem, (holder, key), old))


def measured(ledger: Ledger, value: Any, measure: Callable[[Any], Any]) -> None:
    """For `len` and `bool`."""
    kind = type(value)
    if kinds.is_inert(value) or kind is tuple or kinds.is_torch_tensor(value):
        return
    if kinds.member_of(kind, "__len__") is ABSENT and kinds.member_of(kind, "__bool__") is ABSENT:
        return
    if not ledger.is_outside(value):
        if not kinds.is_fixed_class(kind):
            wholes.use(ledger, value)
        return
    ledger.note_dependence(value)
    if not ledger.ask(measure, value):
        wholes.use(ledger, value)


def iterated(ledger: Ledger, value: Any) -> None:
    kind = type(value)
    if (
        kinds.is_inert(value)
        or kind in (tuple, frozenset)
        or kinds.is_torch_tensor(value)
        or libraries.is_display(value)
    ):
        return
    is_native = isinstance(kinds.member_of(kind, "__iter__"), types.WrapperDescriptorType)
    if is_native and issubclass(kind, kinds.CONTAINERS):
        wholes.note_contents(ledger, value)
    elif is_native and (issubclass(kind, tuple) or not ledger.is_outside(value)):
        pass
    elif issubclass(kind, enum.EnumMeta):
        ledger.mark(tuple(value))
    elif all(base is object or not is_library_class(base) for base in kind.__mro__):
        wholes.expect_methods(ledger, kind)
    else:
        is_collection = isinstance(value, collections.abc.Collection) and not hasattr(kind, "__next__")
        if is_native or not (is_collection and ledger.is_outside(value) and ledger.ask(tuple, value)):
            wholes.use(ledger, value)
