"""Shapes whose dims are known only when the operator runs."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import pypto

_is_assuming: ContextVar[bool] = ContextVar("is_assuming", default=False)


@contextlib.contextmanager
def assuming_equal(enabled: bool) -> Iterator[None]:
    """Code with no source cannot branch at run time. Inside, `==` is true, and the operator stops if it is not."""
    token = _is_assuming.set(enabled)
    try:
        yield
    finally:
        _is_assuming.reset(token)


class Shape(tuple[Any, ...]):
    """A tuple that answers `==` with a run-time truth value, where a plain one would ask for the answer at once."""

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, tuple | list) or len(other) != len(self):
            return False
        equal = functools.reduce(operator.and_, map(operator.eq, self, other), True)
        if isinstance(equal, bool):
            return equal
        if equal.is_concrete():
            return bool(equal)
        if _is_assuming.get():
            pypto.check(equal, "the shapes must be equal")
            return True
        return equal

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return not equal if isinstance(equal, bool) else equal == 0

    __hash__ = tuple.__hash__

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        return Shape(part) if isinstance(key, slice) else part

    def __add__(self, other: Any) -> Shape:
        return Shape((*self, *other))

    def __radd__(self, other: Any) -> Shape:
        return Shape((*other, *self))
