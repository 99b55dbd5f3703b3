"""What rewritten code calls. On plain Python values, each hook does just what Python would."""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

from pypto import _symbolic
from pypto._ratios import Ratio
from pypto._recording.control_flow.branches import Branch, choose, loop_condition, negate, truth
from pypto._recording.control_flow.loops import ForLoop, WhileLoop
from pypto._recording.control_flow.python_loops import PythonLoop, with_consumers
from pypto._recording.control_flow.ranges import Loop
from pypto._recording.control_flow.regions import regions
from pypto._recording.guards import calls, functions, installed, records
from pypto._recording.guards import hooks as reads
from pypto._recording.guards.accesses import class_member, is_users
from pypto._recording.guards.guard_set import current
from pypto._recording.guards.kinds import is_a, is_immutable, member_of, namespace_of
from pypto._recording.guards.libraries import is_display, is_pytorchs, receiver_of
from pypto._recording.objects import values
from pypto._recording.objects.places import cells_of
from pypto._recording.objects.watch import Statement, Watch
from pypto._recording.overloads import autograd_functions, torch_calls
from pypto._recording.overloads.comparisons import COMPARISONS
from pypto._recording.overloads.lookups import Lookup
from pypto._recording.overloads.replacements import REPLACEMENTS, as_loop
from pypto._recording.rewriting.control_flow import HOOKS
from pypto._recording.rewriting.liveness import Site
from pypto._recording.rewriting.rewriter import rewritten
from pypto._session import context
from pypto._shape import Rank
from pypto._symbolic import SymbolicScalar
from tilewright._core import ErrorKind, GuardKind, Sym
from tilewright._library_code import is_library_class, is_library_namespace

__all__ = ["choose", "loop_condition", "negate", "reads", "truth"]

Truth = bool | SymbolicScalar

_INTS = (int, Rank)
_ERROR_KINDS = {
    TypeError: ErrorKind.Type,
    ValueError: ErrorKind.Value,
    IndexError: ErrorKind.Index,
    ZeroDivisionError: ErrorKind.ZeroDivision,
    NotImplementedError: ErrorKind.Unsupported,
}


class _Decided:
    """An `if` whose condition is known."""

    def __init__(self, condition: bool) -> None:
        self.runs_first = condition

    def runs_second(self) -> bool:
        return not self.runs_first

    def end(self) -> None:
        pass


_DECIDED = (_Decided(False), _Decided(True))


class _Calls:
    def __init__(self) -> None:
        self.numbers = itertools.count()


class Frame:
    """One call of a rewritten function."""

    def __init__(self, variables: types.FunctionType, parameters: tuple[str, ...]) -> None:
        self._variables = variables
        self._call = next(context.state(_Calls).numbers) if context.active() else 0
        cells = cells_of(variables)
        arguments = {name: cells[name].cell_contents for name in parameters}
        self._arguments = {
            name: each._value for name, each in arguments.items() if values.kind_of(each) is values.Kind.TENSOR
        }

    def branch(self, condition: Truth, site: Site) -> Branch | _Decided:
        if isinstance(condition, bool):
            return _DECIDED[condition]
        watch = Watch(with_consumers(Statement(self._variables, site, self._call), sys._getframe(1)))
        return Branch(condition._sym, watch, watch.liveness(at_head=False))

    def loop(self, iterable: Any, site: Site) -> ForLoop | PythonLoop:
        statement, iterable = Statement(self._variables, site, self._call), as_loop(iterable)
        if isinstance(iterable, Loop):
            return ForLoop(iterable._spaces, with_consumers(statement, sys._getframe(1)))
        return PythonLoop(iter(iterable), statement)

    def while_loop(self, site: Site) -> WhileLoop:
        return WhileLoop(Statement(self._variables, site, self._call), sys._getframe(1))

    def name(self, variable: str, value: Any) -> None:
        """Follows an assignment."""
        if context.active():
            values.name(value, variable, self._call)

    def raises_now(self, error: Any) -> bool:
        """A `raise` directly under a run-time condition becomes a check that fails when it is reached."""
        watches = regions().open if context.active() else []
        statement = watches[-1].statements[0] if watches and watches[-1].statements else None
        if statement is None or statement.variables is not self._variables or statement.site.is_loop:
            return True
        error = error() if isinstance(error, type) else error
        if not isinstance(error, Exception):
            return True
        kind = next((kind for builtin, kind in _ERROR_KINDS.items() if isinstance(error, builtin)), None)
        text = str(error) if kind and error.args else f"{type(error).__name__}: {error}".removesuffix(": ")
        context.builder().check(Sym(0), kind or ErrorKind.Check, text)
        return False

    def rebound(self, names: tuple[str, ...]) -> None:
        """Follows an assignment to parameters, which is a mistake if a store was meant."""
        cells = cells_of(self._variables)
        for name in self._arguments.keys() & names:
            value = cells[name].cell_contents
            if context.active() and values.kind_of(value) is values.Kind.TENSOR:
                context.builder().note_rebinding(name, self._arguments[name], value._value)


def _construct(kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    instance = object.__new__(kind)
    callee(reads.attributes(callee, kind).__init__)(instance, *arguments, **keywords)
    return instance


def _users_function(function: types.FunctionType) -> types.FunctionType:
    result, guards = rewritten(function, sys.modules[__name__]), current()
    if guards is not None:
        functions.enter(guards, function)
        if HOOKS in result.__code__.co_freevars and (result is not function or functions.is_rewritten(guards, result)):
            functions.note_rewritten(guards, result.__code__)
        elif not functions.is_rewritten(guards, function):
            guards.observer.expect(function)
    return result


def outside(value: Any) -> Any:
    """For a value from before the recording that a front end hands to the user's code."""
    if guards := current():
        guards.mark(value)
    return value


def _method(owner: Any, name: str) -> Any:
    return callee(getattr(reads.attributes(callee, owner), name))


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    target, guards = _callee(function), current()
    if context.active() and autograd_functions.is_apply(function):
        kind = function.__self__
        return functools.partial(autograd_functions.apply, kind, functools.partial(_method, kind), target)
    if context.active() and is_pytorchs(function):
        return functools.partial(torch_calls.call, function, target, reads.used)
    is_foreign = guards is not None and installed.is_foreign(function) and not is_display(function)
    return installed.guarded(guards, function, target) if guards is not None and is_foreign else target


def _has_hooks(module: Any) -> bool:
    """Without any, to call one of PyTorch's modules is to call its `forward`, which can then be rewritten."""
    owners = {"": module, "_global": sys.modules["torch.nn.modules.module"]}
    return any(
        reads.tested(getattr(reads.attributes(callee, owner), f"{prefix}_forward_{name}"))
        for prefix, owner in owners.items()
        for name in ("hooks", "pre_hooks")
    )


def _callee(function: Any) -> Any:
    kind, guards = type(function), current()
    if kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType) and context.active():
        regions().check_method(function.__self__)
    if guards is not None and is_display(function):
        return calls.guarded(guards, function, function, callee)
    if kind is types.FunctionType and not is_library_namespace(function.__globals__):
        return _users_function(function)
    if kind is types.MethodType and (is_users(function.__func__) or receiver_of(function.__func__) is not None):
        if guards is not None and is_immutable(function.__self__):  # The user has added a method to a class of ours.
            guards.note(GuardKind.Contents, namespace_of(type(function.__self__)))
        return types.MethodType(callee(function.__func__), function.__self__)
    if kind is functools.partial:
        if guards is not None and guards.is_outside(function):
            outside((function.func, function.args, function.keywords))
        return functools.partial(callee(function.func), *function.args, **reads.searched(function.keywords))
    if kind is type and guards is not None and records.note_construction(guards, function):
        return function
    is_plain_class = kind is type and function.__new__ is object.__new__ and not is_library_class(function)
    if is_plain_class and isinstance(function.__init__, types.FunctionType):
        return functools.partial(_construct, function)
    if is_users(member_of(kind, "__call__")):
        method = member_of(kind, "__call__") if guards is None else class_member(guards, kind, "__call__")
        return types.MethodType(callee(method), function)
    if is_a(function, "torch.nn", "Module") and is_users(member_of(kind, "forward")) and not _has_hooks(function):
        return callee(reads.attributes(callee, function).forward)
    target = REPLACEMENTS.get(id(function), function) if context.active() else function
    if function is map or function is functools.reduce:
        return lambda mapped, *arguments: function(callee(mapped), *map(reads.iterated, arguments))
    return target if guards is None else calls.guarded(guards, function, target, callee)


def _short_circuit(stops_at: bool, value: Any, *others: Callable[[], Any]) -> Any:
    for position, other in enumerate(others):
        holds = truth(value)
        if holds is stops_at:
            break
        if not isinstance(holds, bool):
            sides = [functools.partial(_rest, stops_at, others[position:]), functools.partial(_first, value)]
            if isinstance(value, SymbolicScalar) and value._expression.is_flag:
                sides[1] = functools.partial(_first, stops_at)
            return choose(holds, *(sides[::-1] if stops_at else sides))
        value = other()
    return value


def _first(value: Any) -> Any:
    return value


def _rest(stops_at: bool, others: tuple[Callable[[], Any], ...]) -> Any:
    return _short_circuit(stops_at, others[0](), *others[1:])


both = functools.partial(_short_circuit, False)
either = functools.partial(_short_circuit, True)


def compare(names: tuple[str, ...], left: Any, right: Any, *others: Callable[[], Any]) -> Any:
    """A chain of comparisons."""
    result = COMPARISONS[names[0]](left, right)
    return both(result, functools.partial(_compare_rest, names[1:], right, others)) if others else result


def _compare_rest(names: tuple[str, ...], left: Any, others: tuple[Callable[[], Any], ...]) -> Any:
    return compare(names, left, others[0](), *others[1:])


def keeps_going(condition: Truth) -> bool:
    """The test of a `while` in a function whose jumps could not be lowered."""
    if not isinstance(condition, bool):
        context.fail(
            ErrorKind.Unsupported,
            "a run-time `while` cannot be recorded in a function that has `return`, `break` or `continue` in a "
            "`finally` block",
        )
    return condition


def asserts(condition: Truth, message: Callable[[], Any]) -> bool:
    if isinstance(condition, bool):
        return condition
    text = str(message())
    context.builder().check(condition._sym, ErrorKind.Check, text)
    return True


def returning(value: Any) -> Any:
    """Makes this the line for errors in what a kernel returns."""
    if context.active():
        context.builder()
        reads.returned(sys._getframe(1).f_code, value)
    return value


def divide(a: Any, b: Any) -> Any:
    """A quotient of two ints, too, floors as a bound, so that a static dim does what a dynamic one does."""
    return _symbolic.KnownQuotient.of(a / b, Ratio(a, b)) if type(a) in _INTS and type(b) in _INTS else a / b


def indexable(container: Any) -> Any:
    return Lookup(container) if isinstance(container, list | tuple | range | dict) else container


def variable_or_name(name: str, read: Callable[[], Any]) -> Any:
    """What to pass for the string in `SymbolicScalar("name")`: the variable's value, if that is an integer."""
    try:
        value = read()
    except NameError:
        return name
    return value if _symbolic.is_integer(value) else name


def with_scalar_methods(value: Any) -> Any:
    """Lets `n.min(8)` work whether `n` is a dynamic dim or a static one."""
    return SymbolicScalar(value) if type(value) in _INTS else value
