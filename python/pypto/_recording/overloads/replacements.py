"""What rewritten code calls in place of Python's built-in functions, so that they take run-time values."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

from pypto import _symbolic
from pypto._integer_types import IntegerType
from pypto._recording.control_flow.branches import choose, truth
from pypto._recording.control_flow.iteration_space import IterationSpace
from pypto._recording.control_flow.ranges import Loop, Range
from pypto._recording.control_flow.regions import regions
from pypto._recording.objects import values
from pypto._session import context
from pypto._shape import Rank, Shape
from pypto._symbolic import RuntimeFloat, SymbolicScalar, is_known, to_runtime_float, to_sym
from pypto._tensor import Tensor
from tilewright._core import ErrorKind

_MATH_OPS = {
    name: name
    for name in (
        *("sqrt", "cbrt", "exp", "exp2", "expm1", "log2", "log10", "log1p", "erf", "erfc", "pow", "atan2", "hypot"),
        *(
            "sin",
            "cos",
            "tan",
            "asin",
            "acos",
            "atan",
            "sinh",
            "cosh",
            "tanh",
            "asinh",
            "acosh",
            "atanh",
            "fmod",
            "log",
        ),
    )
    if hasattr(math, name)
} | {"fabs": "abs"}
_PLAIN_TYPES = {id(_symbolic.KnownQuotient): float, id(Rank): int, id(Shape): list}


def _is_run_time(value: object) -> bool:
    return isinstance(value, SymbolicScalar | RuntimeFloat)


def _range(*given: Any) -> Any:
    bounds = [_symbolic.floored(bound) for bound in given]
    if all(map(is_known, bounds)) or not 1 <= len(bounds) <= 3:
        return range(*bounds)
    return Loop([Range(*bounds, is_python_range=True).space("i")])


def _len(value: Any) -> Any:
    if isinstance(value, Loop):
        return _int(SymbolicScalar._wrap(value._only_space().trips).max(0))
    if isinstance(value, Tensor) and value.dim > 0 and not is_known(value.shape[0]):
        return _int(value.shape[0])
    return len(value)


def as_loop(iterable: Any) -> Any:
    """The rows of a tensor with a dynamic first dim are a run-time loop."""
    if context.active():
        regions().check_iterator(iterable)
    if not isinstance(iterable, Tensor) or is_known(_len(iterable)):
        return iterable
    return Loop([IterationSpace(to_sym(iterable.shape[0]), "row", iterable.__getitem__)])


def _zip(*iterables: Any, strict: bool = False) -> Any:
    loops = [as_loop(iterable) for iterable in iterables]
    if not loops or not all(isinstance(loop, Loop) for loop in loops):
        return zip(*iterables, strict=strict)
    spaces = [loop._only_space() for loop in loops]
    counts = [SymbolicScalar._wrap(space.trips).max(0) for space in spaces]
    for count in counts[1:] if strict else []:
        text = "zip(strict=True) got lengths {} and {}"
        context.builder().check(to_sym(count == counts[0]), ErrorKind.Value, text, [counts[0]._sym, count._sym])
    trips = functools.reduce(SymbolicScalar.min, counts)._sym
    return Loop([IterationSpace(trips, "i", lambda number: tuple(space.item(number) for space in spaces))])


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    iterable = as_loop(iterable)
    return iterable._enumerated(start) if isinstance(iterable, Loop) else enumerate(iterable, start)


def _better(beats: Callable[[Any, Any], Any], best: Any, item: Any) -> Any:
    return choose(truth(beats(item, best)), lambda: item, lambda: best)


def _extreme(builtin: Callable[..., Any], pair: Callable[[Any, Any], Any], *arguments: Any, **keywords: Any) -> Any:
    if not arguments or "key" in keywords:
        return builtin(*arguments, **keywords)
    items = list(arguments[0] if len(arguments) == 1 else arguments)
    if any(isinstance(item, Tensor) for item in items):
        return functools.reduce(functools.partial(_better, operator.gt if builtin is max else operator.lt), items)
    if any(map(_is_run_time, items)):
        return functools.reduce(pair, items)
    return builtin(items, **keywords)


def quantify(decisive: bool, iterable: Iterable[Any]) -> Any:
    """`any` or `all`. It evaluates every item after a symbolic one."""
    result: Any = not decisive
    for item in iterable:
        holds = truth(item)
        if holds is decisive:
            return decisive
        result = result | holds if decisive else result & holds
    return result


def _int(*arguments: Any, **keywords: Any) -> Any:
    value = arguments[0] if len(arguments) == 1 else None
    if isinstance(value, Tensor):
        return _int(value.item())
    if isinstance(value, SymbolicScalar) and not value.is_concrete():
        return SymbolicScalar._wrap(value._sym, is_python_int=True)
    return math.trunc(value) if isinstance(value, RuntimeFloat) else int(*arguments, **keywords)


def _float(value: Any = 0.0) -> Any:
    value = value.item() if isinstance(value, Tensor) else value
    return float(value) if is_known(value) else to_runtime_float(value)


def _bool(value: Any = False) -> Any:
    return truth(value)


def _isinstance(value: Any, kinds: Any) -> bool:
    if isinstance(value, SymbolicScalar | RuntimeFloat | Tensor) and values.presence_of(value) != values.PRESENT:
        context.builder().check_present(values.presence_of(value))
    if isinstance(value, RuntimeFloat):
        return isinstance(0.0, kinds)
    if _symbolic.type_of(value) is IntegerType.BOOL and isinstance(False, kinds):
        return True
    if isinstance(value, Tensor) and "torch" in sys.modules and issubclass(sys.modules["torch"].Tensor, kinds):
        return True
    stands_for_int = isinstance(value, SymbolicScalar) and value._is_python_int
    return isinstance(value, kinds) or (stands_for_int and isinstance(0, kinds))


def _type(*arguments: Any, **keywords: Any) -> Any:
    value = arguments[0] if len(arguments) == 1 else None
    if _is_run_time(value):
        return next((kind for kind in (float, bool, int) if _isinstance(value, kind)), SymbolicScalar)
    kind = type(*arguments, **keywords)
    return _PLAIN_TYPES.get(id(kind), kind)


def _next(iterator: Any, *default: Any) -> Any:
    regions().check_iterator(iterator)
    return next(iterator, *default)


def _math(name: str, *given: Any) -> Any:
    arguments = [each.item() if isinstance(each, Tensor) else each for each in given]
    if all(map(is_known, arguments)):
        return getattr(math, name)(*arguments)
    if name == "log" and len(arguments) == 2:
        return _math(name, arguments[0]) / _math(name, arguments[1])
    if len(arguments) != (2 if name in ("pow", "atan2", "hypot", "fmod") else 1):
        return getattr(math, name)(*arguments)
    handles = [to_runtime_float(argument)._value for argument in arguments]
    return RuntimeFloat(context.builder().float_operation(_MATH_OPS[name], handles))


def _gcd(*integers: Any) -> Any:
    if all(map(is_known, integers)):
        return math.gcd(*integers)
    return functools.reduce(functools.partial(_symbolic.apply, "gcd"), integers, 0)


_BY_FUNCTION: dict[Any, Callable[..., Any]] = {
    range: _range,
    len: _len,
    zip: _zip,
    enumerate: _enumerate,
    min: functools.partial(_extreme, min, _symbolic.min),
    max: functools.partial(_extreme, max, _symbolic.max),
    any: functools.partial(quantify, True),
    all: functools.partial(quantify, False),
    int: _int,
    float: _float,
    bool: _bool,
    isinstance: _isinstance,
    type: _type,
    next: _next,
    math.gcd: _gcd,
    **{getattr(math, name): functools.partial(_math, name) for name in _MATH_OPS},
}
REPLACEMENTS = {id(function): replacement for function, replacement in _BY_FUNCTION.items()}
"""By identity, since a callable need not be hashable."""
