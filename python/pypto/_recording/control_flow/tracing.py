"""Run-time loops in functions that could not be rewritten, such as those typed at the prompt or given to `exec`.

Their variables can be read but not set, so nothing can be carried. A condition on the index splits the whole body.
Under `pypto.function`, one on what the body has read splits it there, and the second side starts the body afresh.
"""

from __future__ import annotations

import dis
import functools
import inspect
import re
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from pypto._recording.control_flow.iteration_space import IterationSpace
from pypto._recording.control_flow.regions import regions
from pypto._recording.interface import ABSENT
from pypto._recording.objects import structure
from pypto._recording.objects.watch import Watch
from pypto._recording.rewriting.control_flow import HOOKS
from pypto._session import context
from pypto._symbolic import SymbolicScalar
from tilewright._core import ErrorKind, Sym

_MOST_PATHS = 64
_MOST_DECISIONS = 10_000
_ACCESS = re.compile("(LOAD|STORE)_(?:FAST|DEREF|NAME|GLOBAL|CLOSURE)")
_NO_SUCCESSOR = ("RETURN_", "RAISE_", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


class Bytecode:
    def __init__(self, code: types.CodeType) -> None:
        self.instructions = list(dis.get_instructions(code))
        self.positions = {instruction.offset: position for position, instruction in enumerate(self.instructions)}

    def reads(self, name: str, start: int, *, stop: int = -1) -> bool:
        """Whether the variable can be read before it is written, on a path from `start` that does not pass `stop`."""
        pending, seen = [start], {stop, len(self.instructions)}
        while pending:
            position = pending.pop()
            if position in seen:
                continue
            seen.add(position)
            instruction = self.instructions[position]
            names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
            accesses = zip(_ACCESS.findall(instruction.opname), names, strict=False)
            access = next((access for access, accessed in accesses if accessed == name), None)
            if access == "LOAD":
                return True
            if access is None and instruction.opcode in _JUMPS:
                pending.append(self.positions[instruction.argval])
            if access is None and not instruction.opname.startswith(_NO_SUCCESSOR):
                pending.append(position + 1)
        return False


bytecode = functools.lru_cache(maxsize=64)(Bytecode)


@dataclass
class _Pass:
    """One run through a loop's body."""

    given: list[bool]
    """The answers to its first conditions, which an earlier pass has reached."""
    start: int
    """The builder's depth around it."""
    writes: int
    """Of tensors from outside it, before it."""
    answers: list[bool] = field(default_factory=list)
    undecided: Sym | None = None
    """A condition that can be tested before the body starts."""
    splits: list[int] = field(default_factory=list)
    """The positions in `answers` of the conditions for which it has opened a branch."""


class TracedLoop:
    def __init__(self, frame: types.FrameType) -> None:
        self._frame, self._code = frame, bytecode(frame.f_code)
        self._is_module = frame.f_locals is frame.f_globals
        self._before: dict[str, Any] = {}
        self._pass: _Pass
        self._paths = self._depth = 0
        position = self._code.positions.get(frame.f_lasti, -1)
        following = [each for each in self._code.instructions[position:][:3] if each.opname != "EXTENDED_ARG"]
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        if [each.opname for each in following[:2]] != ["GET_ITER", "FOR_ITER"] or HOOKS in frame.f_code.co_freevars:
            self._refuse_use()
        self._head = self._code.positions[following[1].offset]
        self._exit = self._code.positions[following[1].argval]
        body = self._code.instructions[self._head : self._exit]
        if is_generator or any(each.opname in ("LIST_APPEND", "SET_ADD", "MAP_ADD") for each in body[-3:]):
            self._refuse_use()

    @staticmethod
    def _refuse_use() -> NoReturn:
        context.fail(
            ErrorKind.Unsupported,
            "a run-time loop belongs directly in a `for` statement: its body is recorded once, so it cannot fill a "
            "comprehension or feed a function such as list, sum or zip",
        )

    def _decide(self, condition: Sym) -> bool | None:
        current = self._pass
        position = len(current.answers)
        if position == _MOST_DECISIONS:
            context.fail(ErrorKind.Unsupported, "a `while` loop cannot test a symbolic value. Use pypto.loop")
        answer = current.given[position] if position < len(current.given) else self._first_answer(condition)
        if answer is not None:
            current.answers.append(answer)
        return answer

    def _first_answer(self, condition: Sym) -> bool | None:
        """Asks for the body to be recorded on both sides of the condition, if that can be done."""
        current, builder = self._pass, context.session().builder
        if condition.constant is not None:
            return bool(condition.constant)
        if builder.depth_of(condition) <= self._depth:
            current.undecided = current.undecided or condition
        elif not context.session().is_block:  # A function is better served by finding its source.
            return None
        elif current.undecided is None:
            # The second side repeats all that came before, which must therefore have changed nothing.
            is_repeatable = builder.writes_up_to(current.start) == current.writes
            if not is_repeatable or builder.depth != current.start + 1 + len(current.splits):
                return None
            if len(current.splits) == _MOST_PATHS:
                context.fail(ErrorKind.Unsupported, "a `while` loop cannot test a symbolic value. Use pypto.loop")
            builder.open_branch(condition)
            current.splits.append(len(current.answers))
        return True

    def run(self, spaces: list[IterationSpace]) -> Iterator[Any]:
        deciders = context.session().deciders
        for space in spaces:
            trips = context.builder().resolve(space.trips)
            if trips.constant is not None and trips.constant <= 0:
                continue
            self._before = dict(self._frame.f_locals)
            cells = tuple(types.CellType() for _ in self._frame.f_code.co_freevars)
            function = types.FunctionType(self._frame.f_code, self._frame.f_globals, closure=cells)
            watch = Watch(roots=[function, *([] if self._is_module else self._before.values())])
            number = context.builder().open_loop(trips, space.name)
            self._depth, self._paths = context.builder().depth, 0
            regions().open.append(watch)
            deciders.append(self._decide)
            yield from self._paths_from(space.item(SymbolicScalar._wrap(number)), watch, [])
            regions().leave(watch)
            deciders.pop()
            context.builder().close_construct()
            for name, old in self._rebound().items():
                is_unsure = self._paths > 1 or (old is not ABSENT and trips.constant is None)
                if is_unsure and self._code.reads(name, self._exit):
                    self._refuse(watch, f"sets `{name}` on only some paths")

    def _paths_from(self, item: Any, watch: Watch, given: list[bool]) -> Iterator[Any]:
        builder = context.builder()
        current = self._pass = _Pass(given, builder.depth, builder.writes_up_to(builder.depth))
        builder.open_branch(Sym(1))
        yield item
        if regions().open[-1] is not watch:
            regions().refuse_unfinished()
        self._check_nothing_is_carried(watch)
        if current.undecided is None:
            self._paths += 1
            if self._paths > _MOST_PATHS:
                self._refuse(watch, f"has more than {_MOST_PATHS} paths through its body")
            for position in reversed(current.splits):
                builder.open_else()
                yield from self._paths_from(item, watch, [*current.answers[:position], False])
                builder.close_construct()
        else:
            builder.abandon_constructs(current.start)
            builder.open_branch(current.undecided)
            yield from self._paths_from(item, watch, given)
            builder.open_else()
            yield from self._paths_from(item, watch, given)
        builder.close_construct()

    def _rebound(self) -> dict[str, Any]:
        """The variables that the body has changed, with their earlier values."""
        pairs = ((name, self._before.get(name, ABSENT), value) for name, value in self._frame.f_locals.items())
        return {name: old for name, old, value in pairs if not structure.equal(old, value)}

    def _check_nothing_is_carried(self, watch: Watch) -> None:
        code = self._frame.f_code
        for place in watch.changes():
            if not (self._is_module and place.holder is self._frame.f_globals):
                self._refuse(watch, f"changes {place.name}")
        for name, old in self._rebound().items():
            is_shared = name in code.co_freevars or (name in code.co_cellvars and old is not ABSENT)
            if is_shared or self._code.reads(name, self._head + 1, stop=self._head):
                self._refuse(watch, f"passes `{name}` from one iteration to the next")

    @staticmethod
    def _refuse(watch: Watch, what: str) -> NoReturn:
        watch.fail(
            f"this loop {what}, which needs the function's source, and that is missing or has changed. Define the "
            "function in a file or a notebook and call it directly, or update a tensor with `t[:] = ...`"
        )
