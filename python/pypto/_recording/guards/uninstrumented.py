"""Guards what code reads that could not be rewritten: it has no source, or Python or a library called it.

Each chain of attributes and constant subscripts in its instructions is followed, and all is guarded where one ends.
"""

from __future__ import annotations

import contextlib
import pathlib
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pypto._recording.guards import accesses, bytecode, deep, functions, kinds, libraries
from pypto._recording.guards.guard_set import EVERYTHING, GuardSet, current
from pypto._recording.guards.libraries import Behaviour
from pypto._recording.interface import ABSENT
from tilewright._core import Guard, GuardKind


def _follow(guards: GuardSet, value: Any, path: bytecode.Path) -> None:
    def instead_of(function: Any) -> Callable[..., Any]:
        deep.expect(guards, function)  # Its own reads are followed if it runs.
        return lambda *_: ABSENT

    for is_attribute, key in path.steps:
        is_own = kinds.is_immutable(value) and not guards.is_outside(value)
        if value is ABSENT or is_own or (kinds.is_torch_tensor(value) and key not in vars(value)):
            return
        if type(value) in (list, set) and key in ("append", "add") and guards.is_outside(value):
            guards.note_update(value, EVERYTHING, Guard(GuardKind.Contents, value))
            return
        if not guards.is_outside(value) and not _can_read_early(value, key, is_attribute=is_attribute):
            break
        value, owner = ABSENT, value
        with contextlib.suppress(Exception):
            value = (accesses.attribute if is_attribute else accesses.item)(guards, owner, key, instead_of)  # type: ignore[arg-type]
    if path.end is bytecode.End.CALLED_BARE and _note_bare_call(guards, value):
        return
    receiver = libraries.receiver_of(value) if callable(value) else None
    if receiver is not value and kinds.is_a(receiver, "pathlib", "Path"):
        if not hasattr(pathlib.PurePath, libraries.name_of(value)) and not libraries.is_setter(value):
            guards.refuse(f"`{libraries.name_of(value)}` may give another result at each call")
    elif path.end is not bytecode.End.STORED_TO and not libraries.is_output(receiver):
        deep.use(guards, value)


def _note_bare_call(guards: GuardSet, function: Any) -> bool:
    """A library's getter is called ahead of the code, which does no harm. False for any other function."""
    if not callable(function) or any(deep.functions_in(getattr(function, "__func__", function))):
        return False
    receiver = libraries.receiver_of(function)
    if receiver is None and libraries.behaviour_of(function) is Behaviour.SEEDED:
        guards.refuse("this draws a random seed")
    if receiver is None:
        is_setting = libraries.behaviour_of(function) in (Behaviour.SETTING, Behaviour.UNKNOWN)
    else:  # The `get` of another object, such as a queue, may change it.
        is_setting = guards.is_outside(receiver) and (kinds.is_immutable(receiver) or libraries.is_output(receiver))
    is_known = is_setting and libraries.is_getter(function)
    answer = guards.ask(function) if is_known else None
    if answer is not None:
        deep.use(guards, *answer)
    return answer is not None


def _can_read_early(value: object, key: object, *, is_attribute: bool) -> bool:
    """The body's own objects may compute an attribute by recording operations, which must happen only once."""
    member = kinds.member_of(type(value), str(key))
    return is_attribute and (isinstance(member, types.FunctionType) or not hasattr(type(member), "__get__"))


def note_code(guards: GuardSet, code: types.CodeType, namespace: dict[str, Any], variables: Mapping[str, Any]) -> None:
    summary = bytecode.summary(code)
    imported = {each.variable: functions.read_import(guards, namespace, each) for each in summary.imports}
    is_module = not code.co_flags & 1  # It looks its names up among the variables first.
    for path in summary.paths:
        with functions.blaming(guards, code.co_filename, path.line):
            if path.name in imported:
                _follow(guards, imported[path.name], path)
            if path.is_count:
                continue
            if path.is_global and not (is_module and path.name in variables and variables is not namespace):
                is_outside = guards.is_outside(namespace)
                value = functions.read_global(guards, namespace, path.name) if is_outside else namespace.get(path.name)
                _follow(guards, value, path)
            else:
                _follow(guards, variables.get(path.name, ABSENT), path)
    if "__class__" in code.co_freevars and code.co_argcount:  # `super()` takes it without a word.
        deep.use(guards, variables.get(code.co_varnames[0]))


def note_call(frame: types.FrameType, candidates: Sequence[types.FunctionType]) -> None:
    guards = current()
    if guards is None:
        return
    for function in list(candidates):
        functions.enter(guards, function)
    variables = dict(frame.f_locals)
    code = frame.f_code
    # A generator is called again each time that it resumes.
    given = {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + 2], *code.co_freevars}
    variables = {name: value for name, value in variables.items() if name in given and not kinds.is_immutable(value)}
    is_repeatable = all(map(guards.is_outside, variables.values()))
    key = ("ran", id(code), id(frame.f_globals), *map(id, variables.values()))
    if key not in guards.done:
        if is_repeatable:
            guards.done[key] = code
        note_code(guards, code, frame.f_globals, variables)
