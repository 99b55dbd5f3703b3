"""The iteration spaces of run-time loops."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from pypto._recording.control_flow.iteration_space import IterationSpace
from pypto._recording.control_flow.tracing import TracedLoop
from pypto._session import context
from pypto._symbolic import LoopPosition, SymbolicScalar, to_sym
from tilewright._core import ErrorKind

Item = TypeVar("Item", covariant=True)


class Range:
    """`range(start, stop, step)`, where each may be symbolic."""

    def __init__(self, *bounds: Any, is_python_range: bool = False) -> None:
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        self.start, stop, self.step = (SymbolicScalar._wrap(to_sym(bound)) for bound in (start, stop, step))
        self._is_python_range = is_python_range
        builder = context.builder()
        builder.check((self.step != 0)._sym, ErrorKind.Value, "the step of a loop cannot be zero")
        sign, stride = 1 - 2 * (self.step < 0), abs(self.step).max(1)
        self.count: SymbolicScalar = ((stop - self.start) * sign + stride - 1) // stride
        """May be negative, which is the same as 0."""

    def index(self, position: SymbolicScalar, width: int = 1) -> SymbolicScalar:
        """The index at a position, for an iteration that covers `width` of them."""
        index = SymbolicScalar._wrap((self.start + position * self.step)._sym, is_python_int=self._is_python_range)
        index._position = LoopPosition((position == 0)._sym, (position + width == self.count)._sym)
        return index

    def space(self, name: str) -> IterationSpace:
        return IterationSpace(self.count._sym, name, self.index)

    def unrolled(self, name: str, widths: list[int]) -> list[IterationSpace]:
        spaces, done = [], SymbolicScalar(0)
        for width in widths:
            trips = (self.count.max(0) - done) // width

            def item(number: SymbolicScalar, done: SymbolicScalar = done, width: int = width) -> Any:
                return self.index(done + number * width, width), width

            spaces.append(IterationSpace(trips._sym, name, item))
            done = done + trips * width
        return spaces


class Loop(Generic[Item]):
    """A loop that runs inside the kernel. It belongs directly in a `for` statement."""

    def __init__(self, spaces: list[IterationSpace]) -> None:
        self._spaces = spaces

    def _only_space(self) -> IterationSpace:
        if len(self._spaces) != 1:
            context.fail(ErrorKind.Unsupported, "pypto.loop_unroll can only be used directly in a `for` statement")
        return self._spaces[0]

    def _enumerated(self, start: Any) -> Loop[Any]:
        trips, name, item = self._only_space()

        def numbered(number: SymbolicScalar) -> Any:
            return SymbolicScalar._wrap((number + start)._sym, is_python_int=True), item(number)

        return Loop([IterationSpace(trips, name, numbered)])

    def __reversed__(self) -> Loop[Item]:
        trips, name, item = self._only_space()
        last = SymbolicScalar._wrap(trips) - 1

        def mirrored(number: SymbolicScalar) -> Any:
            value = item(last - number)
            if isinstance(value, SymbolicScalar):
                value._position = LoopPosition((number == 0)._sym, (number == last)._sym)
            return value

        return Loop([IterationSpace(trips, name, mirrored)])

    def __iter__(self) -> Iterator[Item]:
        """For code that could not be rewritten."""
        return TracedLoop(sys._getframe(1)).run(self._spaces)
