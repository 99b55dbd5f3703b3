"""A body may time itself and print the answer. Only a reading that could reach the kernel is refused."""

from __future__ import annotations

import builtins
import numbers
import operator
from collections.abc import Callable
from typing import Any

from pypto._recording.guards import functions, libraries
from pypto._recording.guards.guard_set import current
from pypto._session import context

_CLOCKS = frozenset({"time", "perf_counter", "monotonic", "process_time", "thread_time"})


def is_clock(function: object) -> bool:
    return libraries.module_of(function) == "time" and libraries.name_of(function).removesuffix("_ns") in _CLOCKS


class Reading:
    """Stands for a number that came from the clock."""

    def __init__(self, number: Any, line: tuple[str, int] | None = None) -> None:
        self._number, self._line = number, line or context.position()

    def revealed(self) -> Any:
        if guards := current():
            with functions.blaming(guards, *self._line):
                guards.refuse("this reads the clock")
        return self._number


def _arithmetic(operation: Callable[..., Any], *, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Reading, *others: Any) -> Any:
        if current() is None or not all(isinstance(each, Reading | numbers.Real) for each in others):
            return _conversion(operation, is_reflected=is_reflected)(self, *others)
        operands = [getattr(each, "_number", each) for each in (self, *others)]
        return Reading(operation(*operands[:: -1 if is_reflected else 1]), self._line)

    return method


def _conversion(operation: Callable[..., Any], *, is_reflected: bool = False) -> Callable[..., Any]:
    return lambda self, *others: operation(*[self.revealed(), *others][:: -1 if is_reflected else 1])


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Reading, f"__{_name}__", _arithmetic(getattr(operator, _name)))
    setattr(Reading, f"__r{_name}__", _arithmetic(getattr(operator, _name), is_reflected=True))
_ROUNDINGS: tuple[Any, ...] = (round, abs, operator.neg)
for _operation in _ROUNDINGS:
    setattr(Reading, f"__{_operation.__name__}__", _arithmetic(_operation))
for _name in ("float", "int", "bool", "repr", "format", "hash", "index", "eq", "lt", "le", "gt", "ge"):
    setattr(Reading, f"__{_name}__", _conversion(getattr(builtins, _name, None) or getattr(operator, _name)))
