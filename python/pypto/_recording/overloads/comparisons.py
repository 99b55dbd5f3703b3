"""The comparisons of rewritten code. Python gives `is` and `in` no way to answer with a run-time value."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from pypto._recording.control_flow.branches import negate, truth
from pypto._recording.objects import values
from pypto._recording.objects.copies import Pinned
from pypto._recording.objects.values import Kind, kind_of
from pypto._recording.overloads.replacements import quantify
from pypto._session import context
from pypto._symbolic import RuntimeFloat, SymbolicScalar
from pypto._types import DataType, from_torch_dtype, is_torch_dtype, to_torch_dtype
from tilewright._core import ErrorKind


def _is_none(value: Any) -> Any:
    presence = values.presence_of(value)
    if presence == values.PRESENT:
        return False
    context.builder().check_present(values.compute("add", presence, 1))
    return truth(SymbolicScalar._wrap(presence) == 0)


def _is(a: Any, b: Any) -> Any:
    if a is b or not context.active():
        return a is b
    if a is None or b is None:
        return _is_none(b if a is None else a)
    if DataType in (type(a), type(b)):
        return from_torch_dtype(a) is from_torch_dtype(b)
    if kind_of(a) is kind_of(b) is Kind.TENSOR:
        return truth(SymbolicScalar._wrap(context.builder().identical(a._value, b._value)))
    for scalar, other in ((a, b), (b, a)):
        if isinstance(scalar, SymbolicScalar) and isinstance(other, bool) and scalar._expression.is_flag:
            return truth(SymbolicScalar._wrap(scalar._expression) == other) & negate(_is_none(scalar))
    if {id(a), id(b)} <= {id(snapshot.container) for snapshot, _ in context.state(Pinned)}:
        context.fail(ErrorKind.Unsupported, "`is` cannot compare Python containers that are picked at run time")
    return False


def _in(item: Any, container: Any) -> Any:
    if (type(item) is DataType or is_torch_dtype(item)) and isinstance(container, set | frozenset | dict):
        return from_torch_dtype(item) in container or to_torch_dtype(item) in container
    is_symbolic = isinstance(item, SymbolicScalar) and not item.is_concrete()
    if is_symbolic and isinstance(container, range):
        offset, step = item - container.start, container.step
        return (offset % step == 0) & (offset // step >= 0) & (offset // step < len(container))
    is_searched = isinstance(container, list | tuple) or (is_symbolic and isinstance(container, set | frozenset | dict))
    if is_searched and any(isinstance(each, SymbolicScalar | RuntimeFloat) for each in (item, *container)):
        return quantify(True, (each == item for each in container))
    return item in container


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "eq": lambda a, b: _is_none(a) if b is None and values.is_recorded(a) else a == b,
    "ne": lambda a, b: negate(_is_none(a)) if b is None and values.is_recorded(a) else a != b,
    "is_": _is,
    "is_not": lambda a, b: negate(truth(_is(a, b))),
    "in_": _in,
    "not_in": lambda a, b: negate(truth(_in(a, b))),
}
