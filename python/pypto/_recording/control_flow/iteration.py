"""Drives a rewritten `for` statement, over a Python iterable or over a run-time range."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Generator, Iterator
from typing import Any

import tilewright
from pypto._recording.control_flow.branches import Branch
from pypto._recording.control_flow.iteration_space import Stretch
from pypto._recording.control_flow.plan import Plan, Verdict
from pypto._recording.control_flow.regions import regions
from pypto._recording.objects.places import LostVariables, Place, unbound_name
from pypto._recording.objects.values import NUMBERS, Kind, compute, kind_of
from pypto._recording.objects.watch import Statement, Watch
from pypto._session import context
from pypto._symbolic import SymbolicScalar
from tilewright._core import ErrorKind

# Each level of a nest tries again after an error, so a real mistake deep inside would take exponential time.
_MOST_FAILED_RETRIES = 4
# Plans only widen, so this is reached only by a body that does something else each time.
_MOST_ATTEMPTS = 100


class _Loops:
    def __init__(self) -> None:
        self.consumers: list[PythonLoop] = []
        """The `for` statements that are waiting for their iterator."""
        self.failed_retries = 0


def with_consumers(statement: Statement, frame: types.FrameType) -> list[Statement]:
    """The statement and, if it yields, the `for` statements whose bodies then run inside it."""
    statements = [statement]
    consumers = iter(reversed(context.state(_Loops).consumers))
    while statements[-1].site.yields:
        consumer = next(consumers, None)
        if consumer is None or getattr(consumer.iterator, "gi_frame", None) is not frame:
            context.fail(
                ErrorKind.Unsupported,
                "a generator that yields inside a run-time loop or branch must be used directly in a `for` statement",
            )
        statements.append(consumer.statement)
        frame = consumer.frame
    return statements


def liveness(watch: Watch, *, at_head: bool) -> Callable[[Place], bool]:
    """Tells whether a place matters after the watched statement. Consumers may always go round again."""

    def is_live(place: Place) -> bool:
        site = watch.site_of(place)
        if site is None or place.name in site.live_after:
            return True
        return place.name in site.live_at_head and (at_head or site is not watch.statements[0].site)

    return is_live


class PythonLoop:
    """Runs while recording, as it would anyway."""

    def __init__(self, iterator: Iterator[Any], statement: Statement) -> None:
        self.iterator, self.statement = iterator, statement
        self._regions = regions() if context.active() else None
        self._depth = len(self._regions.open) if self._regions else 0
        self.frame: Any = None

    def __iter__(self) -> Iterator[Any]:
        is_generator = isinstance(self.iterator, types.GeneratorType)
        return self if is_generator and self._regions else self.iterator

    def __next__(self) -> Any:
        self.frame, consumers = sys._getframe(1), context.state(_Loops).consumers
        consumers.append(self)
        try:
            return next(self.iterator)
        finally:
            consumers.pop()
            self.frame = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def stops(self, stopped: object) -> bool:
        """Whether Python itself can leave the loop."""
        return stopped is True and (self._regions is None or len(self._regions.open) == self._depth)


class RunTimeLoop:
    """Yields the loop's item once for each time that the body has to be recorded."""

    def __init__(self, stretches: list[Stretch], statements: list[Statement]) -> None:
        self._stretches, self._statements = stretches, statements
        self._session = context.session()
        self._may_fail = self._failed = self._is_retry = False
        self._restarts: dict[int, Any] = {}

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """An error may only mean that a name has another type in the first iteration, which peeling will show."""
        loops = context.state(_Loops)
        if not isinstance(error, Exception) or isinstance(error, tilewright.InternalError | RecursionError | Warning):
            return False
        loops.failed_retries += self._is_retry
        self._failed = self._may_fail and loops.failed_retries < _MOST_FAILED_RETRIES
        if isinstance(error, UnboundLocalError) and self._is_retry and not self._failed:
            _explain_unset(error, self._statements[0].site.assigned)
        return self._failed

    def stops(self, stopped: object) -> bool:
        return False

    def __iter__(self) -> Iterator[Any]:
        for stretch in self._stretches:
            yield from self._record(stretch, is_last=stretch is self._stretches[-1])
        self._restarts.clear()

    def _watch(self) -> tuple[Watch, list[Place]]:
        """Also gives the names that restart each iteration, and restarts them."""
        watch, restarts = Watch(self._statements), []
        for place in watch.places:
            site = watch.site_of(place)
            if site is None or place.name not in site.self_views & site.live_at_head:
                continue
            if id(place.holder) not in self._restarts and kind_of(place.get()) is Kind.TENSOR:
                self._restarts[id(place.holder)] = place.get()
                context.warn(
                    f"this loop rebinds `{place.name}` to a view or reshape of itself, so it starts each iteration as "
                    "it was before the loop. Give the view a name of its own"
                )
            if id(place.holder) in self._restarts:
                restarts.append(place)
        return watch, restarts

    def _restart(self, restarts: list[Place]) -> None:
        for place in restarts:
            place.set(self._restarts[id(place.holder)])

    def _record(self, stretch: Stretch, *, is_last: bool) -> Iterator[Any]:
        builder = context.builder()
        entered = builder.truth(compute("lt", 0, builder.resolve(stretch.trips)))
        if entered.constant == 0:
            return
        if stretch.trips.constant == 1 and len(self._stretches) == 1:
            yield stretch.item(SymbolicScalar(0))
            return
        watch, restarts = self._watch()
        plan = Plan(watch, _likely_carried(watch, restarts), restarts, may_peel=True)
        if (yield from self._attempts(stretch, 0, watch, plan, restarts, is_last)):
            return

        self._is_retry, branch = True, None
        if entered.constant is None:
            branch = Branch(entered, watch, liveness(watch, at_head=not is_last), is_loop=True)
        self._restart(restarts)
        yield stretch.item(SymbolicScalar(0))
        changed = {id(place.holder) for place in watch.changes()}
        watch, restarts = self._watch()
        guesses = [place for place in _likely_carried(watch, restarts) if id(place.holder) in changed]
        yield from self._attempts(stretch, 1, watch, Plan(watch, guesses, restarts, may_peel=False), restarts, is_last)
        if branch:
            branch.runs_second()
            branch.end()
        self._is_retry, context.state(_Loops).failed_retries = False, 0

    def _attempts(
        self, stretch: Stretch, first: int, watch: Watch, plan: Plan, restarts: list[Place], is_last: bool
    ) -> Generator[Any, None, bool]:
        """Records the iterations from `first` on as a loop. Gives False, with nothing recorded, if it must peel."""
        builder, deciders = context.builder(), self._session.deciders
        trips = builder.resolve(compute("sub", stretch.trips, first))
        entered = builder.truth(compute("lt", 0, trips))
        if entered.constant == 0:
            return True
        depth, stacks = builder.depth, (len(regions().open), len(deciders))
        marks = self._session.marks
        for _ in range(_MOST_ATTEMPTS):
            plan.prepare()
            number = context.builder().open_loop(trips, stretch.name)
            regions().open.append(watch)
            self._restart(restarts)
            plan.begin(number)
            self._may_fail, self._failed = first == 0, False
            yield stretch.item(SymbolicScalar._wrap(number) + first)
            self._may_fail = False
            if self._failed:
                verdict = Verdict.PEEL
            else:
                regions().leave(watch)
                context.builder()
                verdict = plan.review()
            if verdict is Verdict.DONE:
                plan.finish(builder.close_construct(), trips, entered, liveness(watch, at_head=not is_last))
                return True
            builder.abandon_constructs(depth)
            del regions().open[stacks[0] :], deciders[stacks[1] :]
            watch.restore()
            self._session.marks = marks
            if verdict is Verdict.PEEL:
                return False
        watch.fail("the body of this loop does something different each time that it is recorded")


def _explain_unset(error: NameError, assigned: frozenset[str]) -> None:
    if unbound_name(error) in assigned and context.state(LostVariables).named_in(error) is None:
        error.args = (
            f"{error}. If an earlier iteration of the run-time loop sets it, give it a value of that type "
            "before the loop",
        )


def _likely_carried(watch: Watch, restarts: list[Place]) -> list[Place]:
    likely = []
    for place, value in watch.initial.items():
        site = watch.site_of(place)
        if site is None or place.name not in site.live_at_head or place in restarts or isinstance(value, bool):
            continue
        if place.name in (site.assigned if kind_of(value) in NUMBERS else site.rebound):
            likely.append(place)
    return likely
