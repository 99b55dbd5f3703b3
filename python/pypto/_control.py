"""Loops and branches that run inside the kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from pypto._recording.control_flow.ranges import Loop, Range
from pypto._session import context
from pypto._symbolic import LoopPosition, SymbolicScalar
from tilewright._core import ErrorKind

__all__ = ["cond", "is_loop_begin", "is_loop_end", "loop", "loop_unroll"]

Int = int | SymbolicScalar
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _range(start: Int | None, stop: Int | None, step: Int) -> Range:
    if start is None and stop is None:
        context.fail(ErrorKind.Type, "a loop needs its bounds, as `range` does")
    if start is None or stop is None:
        return Range(0, stop if start is None else start, step)
    return Range(start, stop, step)


def _widths(unroll_list: Sequence[int] | None) -> list[int]:
    widths = [] if unroll_list is None else unroll_list
    if not isinstance(widths, list | tuple | set) or not all(isinstance(width, int) and width > 0 for width in widths):
        context.fail(
            ErrorKind.Value, f"unroll_list is a list of positive ints, such as [4, 2], not {unroll_list!r:.80}"
        )
    return sorted({*widths, 1}, reverse=True)


def _index_name(idx_name: object) -> str:
    return idx_name if isinstance(idx_name, str) and idx_name.isidentifier() else "i"


def loop(
    start: Int | None = None,
    stop: Int | None = None,
    step: Int = 1,
    *,
    name: str | None = None,
    idx_name: str | None = None,
    unroll_list: Sequence[int] | None = None,
    submit_before_loop: bool = False,
    parallel: bool = False,
) -> Loop[SymbolicScalar]:
    """A loop that runs inside the kernel: `for i in pypto.loop(stop)` or `pypto.loop(start, stop, step)`.

    It counts as `range` does, and any bound may be symbolic. Iterations mean what running them in order means, and
    names carry from one to the next. Those that are independent run in parallel without being asked.

    Args:
        start: The first index, or `stop` if that is not given.
        stop: The end, which is not reached.
        step: May be negative, but not zero.
        name: A label.
        idx_name: What the printed program calls the index.
        unroll_list: A hint, which changes no result.
        submit_before_loop: A hint, which changes no result.
        parallel: A hint, which changes no result.
    """
    _widths(unroll_list)
    return Loop([_range(start, stop, step).space(_index_name(idx_name))])


def loop_unroll(
    start: Int | None = None,
    stop: Int | None = None,
    step: Int = 1,
    *,
    name: str | None = None,
    idx_name: str | None = None,
    unroll_list: Sequence[int] | None = None,
    submit_before_loop: bool = False,
    parallel: bool = False,
) -> Loop[tuple[SymbolicScalar, int]]:
    """Like `loop`, but yields `(index, k)`, and the body handles the `k` steps from `index` on.

    `k` is a Python int from `unroll_list`, or 1. The largest groups come first: 11 steps with `[4, 2]` yield
    (0, 4), (4, 4), (8, 2) and (10, 1).
    """
    return Loop(_range(start, stop, step).unrolled(_index_name(idx_name), _widths(unroll_list)))


def cond(scalar: Int) -> Int:
    """Marks the condition of a run-time `if`. A bare `if` means the same, in kernels and in their helpers."""
    return scalar


def _position(index: object, caller: str) -> LoopPosition:
    if not isinstance(index, SymbolicScalar) or index._position is None:
        context.fail(ErrorKind.Value, f"{caller} takes the index of a pypto.loop itself, not {index!r:.80}")
    return index._position


def is_loop_begin(scalar: SymbolicScalar) -> SymbolicScalar:
    """Whether this is the first iteration of the loop that has this index."""
    return SymbolicScalar._wrap(_position(scalar, "is_loop_begin").is_first)


def is_loop_end(scalar: SymbolicScalar) -> SymbolicScalar:
    """Whether this is the last iteration of the loop that has this index. In `loop_unroll`, the last of all groups."""
    return SymbolicScalar._wrap(_position(scalar, "is_loop_end").is_last)


@overload
def traced_function(helper: _Function) -> _Function: ...
@overload
def traced_function() -> Callable[[_Function], _Function]: ...
def traced_function(helper: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Marks a function that kernels call. It changes nothing: every helper may loop and branch at run time."""
    return traced_function if helper is None else helper
