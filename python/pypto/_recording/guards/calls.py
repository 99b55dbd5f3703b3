"""Guards the calls that rewritten code makes to code that is not rewritten."""

from __future__ import annotations

import builtins
import collections.abc
import contextvars
import functools
import inspect
import os
import sys
import types
import weakref
from typing import Any

from pypto._recording.guards import accesses, clock, deep, kinds, libraries, tensors, uninstrumented
from pypto._recording.guards.accesses import Callee
from pypto._recording.guards.guard_set import EVERYTHING, GuardSet
from pypto._recording.guards.libraries import Behaviour
from pypto._recording.interface import ABSENT
from pypto._session.grad_mode import grad_mode, is_query
from tilewright import _core
from tilewright._core import Guard, GuardKind
from tilewright._library_code import is_library_class

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# These read nothing of their arguments that can change. Some look at their caller's frame, which a wrapper would hide.
_UNWRAPPED = frozenset(
    map(id, (super, locals, globals, id, callable, slice, functools.partial, sys._getframe, inspect.currentframe))
)
# These pass the items of their arguments on, and do not look into them.
_ITERATING = frozenset(map(id, (iter, next, reversed, enumerate, zip, list, tuple)))
_VIEWING = frozenset({"keys", "values", "items", "copy", "__iter__", "pop", "popleft", "popitem"})
_ADDING = frozenset({"append", "appendleft", "insert", "add", "discard", "extend", "update"})


def _file_contents(path: Any) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _use_all(guards: GuardSet, arguments: Arguments, keywords: Keywords) -> None:
    for argument in (*arguments, *keywords.values()):
        deep.use(guards, argument)


def _repeated(guards: GuardSet, function: Any, arguments: Arguments, keywords: Keywords, *, is_read: bool) -> Any:
    """Each launch makes the call again, as the body would, and compares the results."""
    call = functools.partial(function, **keywords) if keywords else function
    try:
        result = call(*arguments)
    except Exception:
        guards.note_computed(GuardKind.Result, call, arguments, ABSENT)
        raise
    is_effect = not is_read and (libraries.is_setter(function) or result is None)
    if not is_effect and not guards.note_computed(GuardKind.Result, call, arguments, result):
        guards.refuse(f"`{libraries.name_of(function)}` gives another result each time")
    return result


def _are_constants(guards: GuardSet, arguments: Arguments, keywords: Keywords) -> bool:
    return guards.is_constant((*arguments, *keywords.values()))


def _read_file(guards: GuardSet, arguments: Arguments, keywords: Keywords) -> None:
    path = arguments[0] if arguments else next(iter(keywords.values()), None)
    mode = keywords.get("mode", arguments[1] if len(arguments) > 1 else "r")
    is_read = not isinstance(mode, str) or mode[:1] not in "wxa"
    if is_read and isinstance(path, str | bytes | os.PathLike):
        is_stream = os.path.exists(path) and not os.path.isfile(path)
        if is_stream or not guards.ask(_file_contents, os.fspath(path)):
            guards.refuse("this reads a file that gives something else each time")
    elif isinstance(path, int):
        guards.refuse("this reads from an open file")


def _call_function(guards: GuardSet, function: Any, target: Any, arguments: Arguments, keywords: Keywords) -> Any:
    behaviour, name = libraries.behaviour_of(function), libraries.name_of(function)
    module, is_getter = libraries.module_of(function), libraries.is_getter(function)
    if clock.is_clock(function):
        return clock.Reading(function(*arguments, **keywords))
    if is_query(function):
        guards.note(GuardKind.Result, function, (), grad_mode().of_caller)
        return grad_mode().of_caller and function()
    if name in ("seed", "manual_seed") and any(each is not None for each in (*arguments, *keywords.values())):
        guards.note_reset(tensors.default_generator(module))
    elif behaviour is Behaviour.FILE:
        _read_file(guards, arguments, keywords)
    elif behaviour is Behaviour.SEEDED and all(each is None for each in (*arguments, *keywords.values())):
        guards.refuse("this draws a random seed")
    elif any(deep.functions_in(function)):
        deep.use(guards, function)
    elif behaviour in (Behaviour.UNKNOWN, Behaviour.SETTING):
        is_question = behaviour is Behaviour.UNKNOWN or is_getter or not (arguments or keywords)
        if is_question and _are_constants(guards, arguments, keywords):
            return _repeated(guards, function, arguments, keywords, is_read=is_getter)
        # An extension's function of arrays that the body made is taken for a computation.
        if behaviour is Behaviour.UNKNOWN and module.partition(".")[0] in sys.stdlib_module_names:
            _use_all(guards, arguments, keywords)
            result = target(*arguments, **keywords)
            if result is not None and not libraries.is_setter(function):
                guards.refuse(f"`{name}` may give another result at each call")
            return result
    _use_all(guards, arguments, keywords)
    return target(*arguments, **keywords)


def _note_container_method(guards: GuardSet, container: Any, name: str, arguments: Arguments) -> bool:
    """False for a method that may look into the items."""
    is_outside = guards.is_outside(container)
    if name in _ADDING:
        if is_outside and guards.is_first("added", container):
            guards.note_update(container, EVERYTHING, Guard(GuardKind.Contents, container))
        for argument in arguments if name == "extend" else ():
            accesses.iterated(guards, argument)
        for argument in arguments if name in ("update", "add", "discard") else ():
            deep.use(guards, argument)
    elif name == "clear":
        guards.note_reset(container)
    elif name in ("get", "setdefault", "pop") and isinstance(container, dict) and arguments:
        deep.use(guards, arguments[0])
        if is_outside and isinstance(arguments[0], collections.abc.Hashable):
            guards.note_entry(container, arguments[0])
    elif name in _VIEWING:
        deep.note_contents(guards, container)
    else:
        return False
    return True


def _call_method(guards: GuardSet, method: Any, receiver: Any, arguments: Arguments, keywords: Keywords) -> Any:
    name, kind, is_outside = libraries.name_of(method), type(receiver), guards.is_outside(receiver)
    is_native = isinstance(method, types.BuiltinMethodType | types.MethodWrapperType)
    if is_native and issubclass(kind, kinds.CONTAINERS) and _note_container_method(guards, receiver, name, arguments):
        return method(*arguments, **keywords)
    if name == "__init__" and kinds.native_base(kind) is object and is_native:
        return method(*arguments, **keywords)
    is_path = kinds.is_a(receiver, "pathlib", "Path")
    is_lookup = name == "get" and isinstance(receiver, collections.abc.Mapping | contextvars.ContextVar)
    is_lookup |= libraries.is_memoised(receiver) or kind is weakref.ReferenceType
    is_lookup |= libraries.is_output(receiver) or name == "locked"
    if is_path and name == "open":
        _read_file(guards, (receiver, *arguments), keywords)
    elif (is_path or (is_lookup and is_outside)) and _are_constants(guards, arguments, keywords):
        return _repeated(guards, method, arguments, keywords, is_read=not is_path)
    elif name in ("seed", "manual_seed") and is_outside and any(each is not None for each in arguments):
        guards.note_reset(receiver)
    elif kinds.is_a(receiver, "random", "SystemRandom"):
        guards.refuse("this draws a random number")
    else:
        deep.use(guards, method)
    _use_all(guards, arguments, keywords)
    return method(*arguments, **keywords)


def _attribute_or(guards: GuardSet, callee: Callee, owner: Any, name: Any, *default: Any) -> Any:
    if not isinstance(name, str) or len(default) > 1 or (kinds.is_immutable(owner) and not guards.is_outside(owner)):
        return getattr(owner, name, *default)
    try:
        return accesses.attribute(guards, owner, name, callee)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _evaluate(guards: GuardSet, function: Any, source: Any, *namespaces: Any) -> Any:
    """`eval` or `exec`."""
    caller = sys._getframe(1)
    shared, own = (*namespaces, None, None)[:2]
    own = own if own is not None else caller.f_locals if shared is None else shared
    shared = caller.f_globals if shared is None else shared
    if not isinstance(source, types.CodeType):
        source = compile(source.strip() if function is eval else source, "<string>", function.__name__)
    uninstrumented.note_code(guards, source, shared, own)
    return function(source, shared, own)


def _namespace(guards: GuardSet, function: Any, *arguments: Any) -> Any:
    """`vars` or `dir`."""
    if not arguments:
        variables = sys._getframe(1).f_locals
        return variables if function is vars else sorted(variables)
    owner = arguments[0]
    if guards.is_outside(owner):
        guards.note_dependence(owner)
        if function is dir:
            guards.ask(dir, owner)
        elif isinstance(owner, type):
            guards.mark(kinds.namespace_of(owner))
            deep.note_contents(guards, kinds.namespace_of(owner))
        else:
            guards.note(GuardKind.Attribute, owner, "__dict__", vars(owner))
    return function(*arguments)


def _note_builtin(guards: GuardSet, function: Any, arguments: Arguments) -> bool:
    """False for a function that may read all of its arguments."""
    if id(function) in _ITERATING or (function is dict and all(type(each) is dict for each in arguments)):
        for argument in arguments[:1] if function is next else arguments:
            accesses.iterated(guards, argument)
        return function is not iter or len(arguments) == 1
    if (function is len or function is bool) and arguments:
        accesses.measured(guards, arguments[0], function)
    elif (function is isinstance or function is type or function is issubclass) and arguments:
        if guards.is_outside(arguments[0]) and not kinds.is_fixed_class(type(arguments[0])):
            guards.note(GuardKind.Attribute, arguments[0], "__class__", arguments[0].__class__)
    else:
        return False
    return True


def _call(guards: GuardSet, function: Any, target: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if guards.is_muted or _note_builtin(guards, function, arguments):
        return target(*arguments, **keywords)
    if libraries.is_display(function):  # A progress bar passes its items on.
        _use_all(guards, arguments, keywords)
        return target(*arguments, **keywords)
    if isinstance(function, type) and not is_library_class(function):
        deep.use(guards, function)
        if kinds.native_base(function) is not object or not all(map(_is_plain_base, function.__mro__)):
            _use_all(guards, arguments, keywords)
        return target(*arguments, **keywords)
    receiver = libraries.receiver_of(function)
    if receiver is None:
        return _call_function(guards, function, target, arguments, keywords)
    return _call_method(guards, function, receiver, arguments, keywords)


def _is_plain_base(base: type) -> bool:
    return base is object or not is_library_class(base)


def is_output(function: Any) -> bool:
    """Whether nothing that it is given can reach the kernel."""
    if libraries.is_display(function):
        return not isinstance(function, type) and libraries.name_of(function) not in ("track", "trange")
    receiver = libraries.receiver_of(function)
    if receiver is None:
        return libraries.behaviour_of(function) is Behaviour.OUTPUT
    is_standard = receiver is sys.stdout or receiver is sys.stderr
    return (is_standard or libraries.is_output(receiver)) and not libraries.is_getter(function)


def guarded(guards: GuardSet, function: Any, target: Any, callee: Callee) -> Any:
    """What to call for `function`, where `target` does the work."""
    if id(function) in _UNWRAPPED or isinstance(function, _core.Launcher) or not callable(function):
        return target
    if function is builtins.getattr:
        return functools.partial(_attribute_or, guards, callee)
    if function is hasattr:
        return lambda owner, name: _attribute_or(guards, callee, owner, name, ABSENT) is not ABSENT
    if function is eval or function is exec:
        return functools.partial(_evaluate, guards, function)
    if function is vars or function is dir:
        return functools.partial(_namespace, guards, function)
    if libraries.name_of(function) == "getLogger":
        return lambda *arguments: _marked(guards, target(*arguments))
    return target if is_output(function) else functools.partial(_call, guards, function, target)


def _marked(guards: GuardSet, value: Any) -> Any:
    guards.mark(value)
    return value
