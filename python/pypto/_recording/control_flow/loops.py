"""Records run-time loops. Each yields once for each time that its body has to be recorded."""

from __future__ import annotations

import enum
import types
from collections.abc import Callable, Generator, Hashable, Iterator
from typing import Any, NamedTuple

import tilewright
from pypto._recording.control_flow.branches import Branch, truth
from pypto._recording.control_flow.history import History, Signature, call_path
from pypto._recording.control_flow.iteration_space import IterationSpace
from pypto._recording.control_flow.plan import Plan, Summary, Verdict, summary_of_first_iteration
from pypto._recording.control_flow.python_loops import with_consumers
from pypto._recording.control_flow.regions import regions
from pypto._recording.objects.places import Place, UndefinedVariables, cells_of, unbound_name
from pypto._recording.objects.values import NUMBERS, Kind, compute, kind_of
from pypto._recording.objects.watch import Statement, Watch
from pypto._session import context
from pypto._symbolic import SymbolicScalar, to_sym
from tilewright._core import Sym

# Each level of a nest tries again after an error. After this many such tries, a loop that has failed is peeled at once.
_MOST_FAILED_RETRIES = 4
# Plans only widen, so this is reached only by a body that does something else each time.
_MOST_ATTEMPTS = 100
# Each peeled loop doubles the code inside it, and each repeated one the time. Inside this many, a loop avoids both.
_MOST_DOUBLINGS = 2


class _Enclosing(NamedTuple):
    """Counts the loops around the statement that is being recorded."""

    loops: int = 0
    peeled: int = 0
    repeated: int = 0
    """Those that take another attempt although they have been recorded before."""


class _Loops:
    def __init__(self) -> None:
        self.enclosing = _Enclosing()
        self.history = History()
        self.failed: set[Hashable] = set()
        self.failed_retries = 0


class _Finding(enum.Enum):
    NEEDS_PEELING = enum.auto()
    TURNS_RUN_TIME = enum.auto()
    """The condition of a `while` is known at first, but not after some iterations."""


def _flag(statement: Statement, name: str) -> Any:
    return cells_of(statement.variables)[name].cell_contents


class _RunTimeLoop:
    """What `for` and `while` share. `first` is the number of the first iteration that is not peeled, 0 or 1."""

    def __init__(self, statements: list[Statement]) -> None:
        self._statements = statements
        self._may_fail = self._failed = self._is_retry = False
        self._restarts: dict[int, Any] = {}
        self._enclosing = _Enclosing()
        self._key: Hashable = None
        self._is_last = True
        """Otherwise the statement goes on with another loop."""

    def _entered(self, first: int) -> Sym:
        """Whether that iteration runs."""
        raise NotImplementedError

    def _open(self, first: int, entered: Sym) -> Sym:
        """Opens the loop in the builder, and gives its index."""
        raise NotImplementedError

    def _item(self, number: SymbolicScalar) -> Any:
        return None

    def _goes_on(self) -> Sym:
        """At the end of the body, whether the statements allow another iteration."""
        condition = Sym(1)
        for statement in self._statements:
            exits = statement.site.exits
            if exits.condition and statement is self._statements[0]:
                condition = compute("and_", condition, to_sym(truth(_flag(statement, exits.condition))))
            elif exits.stopped:
                is_stopped = to_sym(truth(_flag(statement, exits.stopped)))
                condition = compute("and_", condition, compute("eq", is_stopped, 0))
        return condition

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """An error may only mean that a name has another type in the first iteration, which peeling will show."""
        if not isinstance(error, Exception) or isinstance(error, tilewright.InternalError | RecursionError | Warning):
            return False
        self._failed = self._may_fail
        if self._is_retry:
            context.state(_Loops).failed_retries += 1
            if isinstance(error, UnboundLocalError):
                _explain_unset(error, self._statements[0].site.assigned)
        return self._failed

    def _body(self, number: SymbolicScalar, *, peeled: bool = False, repeated: bool = False) -> Iterator[Any]:
        loops, outer = context.state(_Loops), self._enclosing
        loops.enclosing = _Enclosing(outer.loops + 1, outer.peeled + peeled, outer.repeated + repeated)
        yield self._item(number)
        loops.enclosing = outer

    def _watch(self) -> tuple[Watch, list[Place]]:
        """Also gives the names that restart each iteration."""
        watch = Watch(self._statements)
        # An iteration that leaves the loop is its last, so no other sees what it sets to say so.
        restarts = [place for place in watch.places if watch.is_exit(place)]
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
            if id(place.holder) in self._restarts:
                place.set(self._restarts[id(place.holder)])

    def _signature(self, watch: Watch) -> Signature | None:
        """An outermost loop is recorded only here, and needs no history."""
        return Signature(watch) if self._enclosing.loops else None

    def _record(self) -> Iterator[Any]:
        watch, restarts = self._watch()
        if not (yield from self._record_unpeeled(watch, restarts)):
            yield from self._peel(watch, restarts)

    def _record_unpeeled(self, watch: Watch, restarts: list[Place]) -> Generator[Any, None, bool]:
        """Gives False, with nothing recorded, if the first iteration must be peeled."""
        loops = context.state(_Loops)
        avoids_peeling = self._enclosing.peeled >= _MOST_DOUBLINGS
        key, signature = (self._key, avoids_peeling), self._signature(watch)
        earlier = loops.history.recall(key, signature)
        has_failed = self._key in loops.failed and loops.failed_retries >= _MOST_FAILED_RETRIES
        if earlier is _Finding.NEEDS_PEELING or has_failed:
            return False
        summary = yield from self._attempts(0, watch, earlier or _likely_carried(watch, restarts), restarts)
        if summary is None and avoids_peeling:
            summary = yield from self._attempts_from_first_iteration(watch, restarts)
        loops.history.note(key, signature, summary or _Finding.NEEDS_PEELING)
        return summary is not None

    def _first_iteration(self, restarts: list[Place]) -> Iterator[Any]:
        self._restart(restarts)
        yield from self._body(SymbolicScalar(0), peeled=True)

    def _attempts_from_first_iteration(
        self, watch: Watch, restarts: list[Place]
    ) -> Generator[Any, None, Summary | None]:
        """Records the first iteration only to see what types it leaves, and then carries those from the start."""
        undo, entered = _undoing(watch), self._entered(0)
        context.builder().open_branch(entered)
        regions().open.append(watch)
        self._is_retry = True
        yield from self._first_iteration(restarts)
        self._is_retry = False
        regions().leave(watch)
        guesses = summary_of_first_iteration(watch)
        undo()
        return None if guesses is None else (yield from self._attempts(0, watch, guesses, restarts))

    def _peel(self, watch: Watch, restarts: list[Place]) -> Iterator[Any]:
        loops, entered = context.state(_Loops), self._entered(0)
        self._is_retry, branch = True, None
        if entered.constant is None:
            branch = Branch(entered, watch, watch.liveness(at_head=not self._is_last), is_loop=True)
        yield from self._first_iteration(restarts)
        if self._entered(1).constant != 0:
            changed = {id(place.holder) for place in watch.changes()}
            watch, restarts = self._watch()
            key, signature = (self._key, "peeled"), self._signature(watch)
            guesses = [place for place in _likely_carried(watch, restarts) if id(place.holder) in changed]
            summary = yield from self._attempts(1, watch, loops.history.recall(key, signature) or guesses, restarts)
            loops.history.note(key, signature, summary)
        if branch:
            branch.runs_second()
            branch.end()
        self._is_retry, loops.failed_retries = False, 0

    def _attempts(
        self, first: int, watch: Watch, guesses: list[Place] | Summary, restarts: list[Place]
    ) -> Generator[Any, None, Summary | None]:
        """Records the iterations from `first` on as a loop. Gives None, with nothing recorded, if it must peel."""
        entered, undo = self._entered(first), _undoing(watch)
        avoids_retries = self._enclosing.repeated >= _MOST_DOUBLINGS
        plan = Plan(watch, guesses, restarts, may_peel=first == 0, avoids_retries=avoids_retries)
        for attempt in range(_MOST_ATTEMPTS):
            plan.prepare()
            index = self._open(first, entered)
            regions().open.append(watch)
            self._restart(restarts)
            plan.begin(index)
            self._may_fail, self._failed = first == 0, False
            is_repeated = attempt > 0 and isinstance(guesses, Summary)
            yield from self._body(SymbolicScalar._wrap(index) + first, peeled=first > 0, repeated=is_repeated)
            self._may_fail = False
            if self._failed:
                context.state(_Loops).failed.add(self._key)
                verdict = Verdict.PEEL
            else:
                regions().leave(watch)
                context.builder()
                verdict = plan.review()
            if verdict is Verdict.DONE:
                context.builder().continue_if(self._goes_on())
                plan.finish(context.builder().close_construct(), entered, watch.liveness(at_head=not self._is_last))
                return plan.summary()
            undo()
            if verdict is Verdict.PEEL:
                return None
        watch.fail("the body of this loop does something different each time that it is recorded")


class ForLoop(_RunTimeLoop):
    def __init__(self, spaces: list[IterationSpace], statements: list[Statement]) -> None:
        super().__init__(statements)
        self._spaces = spaces
        self._space: IterationSpace

    def _trips(self, first: int) -> Sym:
        return context.builder().resolve(compute("sub", self._space.trips, first))

    def _entered(self, first: int) -> Sym:
        return context.builder().truth(compute("lt", 0, self._trips(first)))

    def _open(self, first: int, entered: Sym) -> Sym:
        return context.builder().open_loop(self._trips(first), self._space.name)

    def _item(self, number: SymbolicScalar) -> Any:
        return self._space.item(number)

    def stops(self, stopped: object) -> bool:
        """Whether Python itself can leave the loop."""
        return False

    def __iter__(self) -> Iterator[Any]:
        self._enclosing = context.state(_Loops).enclosing
        for position, space in enumerate(self._spaces):
            self._space, self._key = space, (call_path(), position)
            self._is_last = space is self._spaces[-1]
            if space.trips.constant == 1 and len(self._spaces) == 1:
                yield space.item(SymbolicScalar(0))
            elif self._entered(0).constant != 0:
                yield from self._record()
        self._restarts.clear()


class WhileLoop(_RunTimeLoop):
    """Runs in Python for as long as its condition is known, and records the iterations after that as a loop."""

    def __init__(self, statement: Statement, frame: types.FrameType) -> None:
        super().__init__([statement])
        self._frame: Any = frame

    def _condition(self) -> Any:
        statement = self._statements[0]
        return _flag(statement, statement.site.exits.condition)

    def _entered(self, first: int) -> Sym:
        return to_sym(truth(self._condition()))

    def _open(self, first: int, entered: Sym) -> Sym:
        return context.builder().open_while(entered)

    def __iter__(self) -> Iterator[Any]:
        frame, self._frame = self._frame, None  # The frame keeps this object.
        if not context.active():
            while self._condition():
                yield None
            return
        loops = context.state(_Loops)
        self._enclosing, self._key = loops.enclosing, call_path()
        # Most loops of this kind never turn, and should not pay for a signature.
        may_turn = self._statements[0].site.exits.stopped or loops.history.knows(self._key)
        signature = Signature(Watch(self._statements)) if may_turn and self._enclosing.loops else None
        turns = loops.history.recall(self._key, signature) is _Finding.TURNS_RUN_TIME
        if turns and self._condition() is True:
            self._statements = with_consumers(self._statements[0], frame)
            if (yield from self._record_unpeeled(*self._watch())):
                return
        is_unrolled = False
        while self._condition() is True:
            is_unrolled = True
            yield from self._body(SymbolicScalar(0), peeled=turns)
        if self._entered(0).constant == 0:
            return
        if is_unrolled and self._enclosing.loops:
            loops.history.note(self._key, signature, _Finding.TURNS_RUN_TIME)
        self._statements = with_consumers(self._statements[0], frame)
        yield from self._record()


def _undoing(watch: Watch) -> Callable[[], None]:
    """Gives a function that forgets what the watched statements record from now on."""
    session, watches = context.session(), regions().open
    depth, watched, traced, marks = session.builder.depth, len(watches), len(session.deciders), session.marks

    def undo() -> None:
        session.builder.abandon_constructs(depth)
        del watches[watched:], session.deciders[traced:]
        watch.restore()
        session.marks = marks

    return undo


def _explain_unset(error: NameError, assigned: frozenset[str]) -> None:
    hint = ". If an earlier iteration of the run-time loop sets it, give it a value of that type before the loop"
    if unbound_name(error) in assigned and context.state(UndefinedVariables).named_in(error) is None:
        error.args = (str(error).removesuffix(hint) + hint,)


def _likely_carried(watch: Watch, restarts: list[Place]) -> list[Place]:
    likely = []
    for place, value in watch.initial.items():
        site = watch.site_of(place)
        if site is None or place.name not in site.live_at_head or place in restarts or isinstance(value, bool):
            continue
        if place.name in (site.assigned if kind_of(value) in NUMBERS else site.rebound):
            likely.append(place)
    return likely
