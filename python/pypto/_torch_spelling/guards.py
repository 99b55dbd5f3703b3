"""What to answer when PyTorch's code tests a size that is known only at run time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from pypto._ops import core
from pypto._ops.core import Int
from tilewright import Error
from tilewright._core import ErrorKind

_Result = TypeVar("_Result")
_MOST_ATTEMPTS = 8


class Test(NamedTuple):
    holds: Int
    likely: bool
    is_special_case: bool = False
    """It asks whether a size is 0 or 1."""
    text: str = "what it tests"
    values: tuple[Int, ...] = ()
    """One for each `{}` in the text."""


def enforce(test: Test, answer: bool = True) -> None:
    """A launch whose dims break this is recorded again with those dims static. Other values stop the kernel."""
    broken = test.holds == 0 if answer else test.holds != 0
    text = f"PyTorch's function needs {test.text} to be {answer}"
    core.require(broken == 0, ErrorKind.Shape, text, *test.values)
    # The launcher makes a dim static if it is 1 where it had to equal another, so that it can broadcast.
    core.builder().assume_no_broadcast(core.sym(broken), core.sym(0))


class _Trial:
    """One run of a function that has no effects, with some tests answered the unlikely way."""

    def __init__(self, reversed: frozenset[object]) -> None:
        self.reversed = reversed
        self.guessed: dict[object, Test] = {}
        self.required: list[Test] = []

    def answer(self, test: Test) -> bool:
        # Every lowering takes sizes of 0 and 1.
        if test.is_special_case:
            return test.likely
        key = core.sym(test.holds)
        self.guessed.setdefault(key, test)
        return test.likely != (key in self.reversed)


_trial: ContextVar[_Trial | None] = ContextVar("trial", default=None)


def decide(test: Test) -> bool:
    if trial := _trial.get():
        return trial.answer(test)
    if not test.is_special_case and core.builder().from_data(core.sym(test.holds)):
        core.fail(ErrorKind.Unsupported, "PyTorch's function needs a value that is known only when the kernel runs")
    enforce(test, test.likely)
    return test.likely


def require(test: Test) -> None:
    if trial := _trial.get():
        trial.required.append(test)
    else:
        enforce(test)


@contextlib.contextmanager
def _trying(reversed: frozenset[object]) -> Iterator[_Trial]:
    trial = _Trial(reversed)
    token = _trial.set(trial)
    try:
        yield trial
    finally:
        _trial.reset(token)


def _attempt(function: Callable[[], Any], reversed: frozenset[object]) -> tuple[_Trial, Any]:
    """The trial, and its result or its exception."""
    with _trying(reversed) as trial:
        try:
            return trial, function()
        except Error:
            raise
        except Exception as error:
            return trial, error


def accepted(function: Callable[[], _Result], *, is_exact: bool = False) -> _Result:
    """Runs a meta function, and enforces the tests that it would fail on. With `is_exact`, its shapes hold too."""
    trial, first = _attempt(function, frozenset())
    result = first
    for _ in range(_MOST_ATTEMPTS):
        if not isinstance(result, Exception) or not trial.guessed or [*trial.guessed][-1] in trial.reversed:
            break
        trial, result = _attempt(function, trial.reversed | {[*trial.guessed][-1]})
    if isinstance(result, Exception):
        raise first
    for test in trial.required:
        enforce(test)
    for key, test in trial.guessed.items():
        if is_exact or isinstance(_attempt(function, trial.reversed ^ {key})[1], Exception):
            enforce(test, test.likely != (key in trial.reversed))
    return result  # type: ignore[no-any-return]
