"""Knows the generated constructors that only store their arguments. They are common, and need no observer."""

from __future__ import annotations

import dataclasses
import types
from typing import Any

from pypto._recording.guards import accesses, kinds, libraries
from pypto._recording.guards.guard_set import GuardSet
from tilewright._core import GuardKind

_PLAIN_FACTORIES = (dataclasses.MISSING, list, dict, set)


def _of_named_tuple(kind: type) -> Any:
    new = getattr(kinds.member_of(kind, "__new__"), "__func__", None)
    is_generated = libraries.module_of(new).startswith("namedtuple_")
    return new if is_generated and kinds.member_of(kind, "__init__") is object.__init__ else None


def _of_dataclass(kind: Any) -> Any:
    init, parameters = vars(kind).get("__init__"), vars(kind).get("__dataclass_params__")
    if parameters is None or not isinstance(init, types.FunctionType) or hasattr(kind, "__post_init__"):
        return None
    # One that was written by hand comes after its decorator and its class.
    is_generated = init.__code__.co_filename == "<string>" and init.__code__.co_firstlineno <= 2
    sets_plainly = kind.__new__ is object.__new__ and (parameters.frozen or kind.__setattr__ is object.__setattr__)
    for field in dataclasses.fields(kind):
        member = kinds.member_of(kind, field.name)
        sets_plainly &= isinstance(member, types.MemberDescriptorType) or not hasattr(type(member), "__set__")
        sets_plainly &= field.default_factory in _PLAIN_FACTORIES
    return init if is_generated and sets_plainly else None


def note_construction(guards: GuardSet, kind: Any) -> bool:
    """False unless the class has such a constructor, or none."""
    if kind.__new__ is object.__new__ and kinds.member_of(kind, "__init__") is object.__init__:
        accesses.class_member(guards, kind, "__init__")
        return True
    constructor = _of_named_tuple(kind) if issubclass(kind, tuple) else _of_dataclass(kind)
    if constructor is None:
        return False
    accesses.class_member(guards, kind, "__init__")
    guards.mark((constructor.__defaults__, *(constructor.__kwdefaults__ or {}).values()))
    guards.note(GuardKind.Function, constructor)
    return True
