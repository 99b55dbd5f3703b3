"""A tensor's shape and rank, which serve in PyPTO's spelling and in PyTorch's."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from pypto._symbolic import SymbolicScalar


class Shape(list[Any]):
    """A list, as in PyPTO, that also equals a tuple and joins one, as a `torch.Size` does."""

    __slots__ = ()

    def numel(self) -> Any:
        """The number of elements."""
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        part = list.__getitem__(self, key)
        return Shape(part) if type(key) is slice else part

    def __eq__(self, other: object) -> Any:
        """With dynamic dims, it is a run-time truth value."""
        if not isinstance(other, list | tuple):
            return NotImplemented
        equal = len(other) == len(self) and functools.reduce(operator.and_, map(operator.eq, self, other), True)
        return equal if isinstance(equal, SymbolicScalar) and not equal.is_concrete() else bool(equal)

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal == 0

    def __add__(self, other: Any) -> Any:
        return Shape([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        # To answer a list would have `sizes += t.shape` make a new one.
        return Shape([*other, *self]) if isinstance(other, tuple) else NotImplemented


class Rank(int):
    """`t.dim`, which is `t.dim()` in PyTorch."""

    __slots__ = ()

    def __call__(self) -> int:
        return int(self)
