"""Records both sides of a run-time branch, and merges what they change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pypto._integer_types import IntegerType
from pypto._recording.control_flow.merging import Merge
from pypto._recording.control_flow.regions import regions
from pypto._recording.objects.places import Place, Undefined
from pypto._recording.objects.values import compute
from pypto._recording.objects.watch import DEAD, Watch
from pypto._session import context
from pypto._session.factories import Factories
from pypto._symbolic import RuntimeFloat, SymbolicScalar
from pypto._tensor import Tensor
from tilewright._core import Sym


def truth(value: Any) -> bool | SymbolicScalar:
    """A bool wherever the truth of the value is known while recording."""
    if value is True or value is False:
        return value
    if isinstance(value, Tensor):
        value = value._truth()
    if isinstance(value, RuntimeFloat):
        value = value != 0
    if not isinstance(value, SymbolicScalar) or not context.active():
        return bool(value)
    if value._presence is not None:  # Where it is None, it is false.
        context.builder().check_present(compute("add", value._presence, 1))
        value = SymbolicScalar._wrap(compute("mul", value._presence, value._expression))
    holds = context.builder().truth(value._sym)
    return (
        SymbolicScalar._wrap(holds, is_python_int=True, type=IntegerType.BOOL)
        if holds.constant is None
        else bool(holds.constant)
    )


def loop_condition(value: Any) -> bool | SymbolicScalar:
    """As `truth`, but a symbolic value stays one where enclosing branches show it true, which would unroll the loop."""
    holds = truth(value)
    if holds is True and isinstance(value, SymbolicScalar) and not value.is_concrete():
        return SymbolicScalar._wrap(compute("ne", value._expression, 0), is_python_int=True, type=IntegerType.BOOL)
    return holds


def negate(condition: bool | SymbolicScalar) -> bool | SymbolicScalar:
    return not condition if isinstance(condition, bool) else truth(condition == 0)


class Branch:
    """Call `runs_second` after the first side, and `end` after the second.

    Args:
        is_live: Whether a place's value matters afterwards.
        is_loop: Whether this only guards the peeled first iteration of a loop.
    """

    runs_first = True

    def __init__(
        self, condition: Sym, watch: Watch, is_live: Callable[[Place], bool], *, is_loop: bool = False
    ) -> None:
        self._condition, self._watch, self._is_live, self._is_loop = condition, watch, is_live, is_loop
        self._first: dict[Place, Any] = {}
        context.builder().open_branch(condition)
        regions().open.append(watch)

    def runs_second(self) -> bool:
        regions().leave(self._watch)
        regions().open.append(self._watch)
        self._first = self._watch.restore()
        context.session().builder.open_else()
        return True

    def end(self, first_result: Any = None, second_result: Any = None) -> Any:
        """Returns the merge of the two results."""
        watch = self._watch
        regions().leave(watch)
        merge = Merge(context.builder().close_construct(), self._condition, is_loop=self._is_loop)
        second = watch.changes()
        for place in reversed(watch.places):
            if place in self._first or place in second:
                sides = (side.get(place, watch.initial[place]) for side in (self._first, second))
                watch.set(place, merge(*sides) if self._is_live(place) else DEAD)
        result = merge(first_result, second_result)
        if isinstance(result, Undefined):
            context.state(Factories).need_all()
            watch.fail(f"this expression {result.reason}, and a run-time condition cannot choose between those")
        watch.pin_shared(merge.copies)
        vars(self).clear()  # The frame keeps this object, which must not keep the old tensors.
        return result


def choose(condition: bool | SymbolicScalar, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """`first() if condition else second()`, for a condition from `truth`."""
    if isinstance(condition, bool):
        return first() if condition else second()
    branch = Branch(condition._sym, Watch(roots=(first, second)), lambda _: True)
    result = first()
    branch.runs_second()
    return branch.end(result, second())
