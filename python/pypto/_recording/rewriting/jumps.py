"""Replaces `return`, `break` and `continue` with flags, which a run-time branch can merge like any other name."""

from __future__ import annotations

import ast
import copy
import itertools
from typing import NamedTuple

from pypto._recording.rewriting.syntax import assign, blocks, load, placed, walk_scope

RESULT = "tw.result"
CONDITION = "tw.condition"
"""With a number, holds the truth of a `while` loop's test."""
_RETURNED = "tw.returned"
_JUMPS = (ast.Return, ast.Break, ast.Continue)


class Exits(NamedTuple):
    """The variables through which a lowered loop ends."""

    condition: str = ""
    """Of a `while`: it is set before the loop, and at the end of each iteration."""
    stopped: str = ""
    """If the loop has a `break` or a `return`, the flag that they set."""
    names: frozenset[str] = frozenset()
    """These two, and whatever else a `return` in it sets."""


class _Flags(NamedTuple):
    skipped: str
    """The rest of this iteration does not run."""
    stopped: str
    """No further iteration runs."""


def _jumps_out(statements: list[ast.stmt], kinds: tuple[type[ast.stmt], ...] = _JUMPS) -> bool:
    """Whether they hold a jump of these kinds that is not bound to a loop among them."""
    for statement in statements:
        if isinstance(statement, ast.For | ast.While):
            returns = ast.Return in kinds and _jumps_out(statement.body, (ast.Return,))
            if returns or _jumps_out(statement.orelse, kinds):
                return True
        elif isinstance(statement, kinds) or any(_jumps_out(block, kinds) for block in blocks(statement)):
            return True
    return False


def _always_jumps(statements: list[ast.stmt]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return _always_jumps(last.body) and _always_jumps(last.orelse)
    if isinstance(last, ast.For | ast.While) and not _jumps_out(last.body, (ast.Break,)):
        is_endless = isinstance(last, ast.While) and isinstance(last.test, ast.Constant) and bool(last.test.value)
        return is_endless or _always_jumps(last.orelse)
    return isinstance(last, _JUMPS)


def _unless(flag: str, body: list[ast.stmt], like: ast.stmt) -> list[ast.stmt]:
    return [placed(ast.If(ast.UnaryOp(ast.Not(), load(flag)), body, []), like)] if body else []


def _set(flag: str, value: bool, like: ast.stmt) -> ast.stmt:
    return placed(assign(flag, ast.Constant(value)), like)


class _Lowering:
    def __init__(self) -> None:
        self.exits: dict[ast.stmt, Exits] = {}
        self._numbers = itertools.count()

    def block(self, statements: list[ast.stmt], loops: tuple[_Flags, ...]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            if not _jumps_out([statement]):
                lowered += self._statement(statement, loops)
                continue
            rest = statements[position + 1 :]
            if not isinstance(statement, ast.If) and _always_jumps([statement]):
                rest = []
            elif isinstance(statement, ast.If):
                # What follows belongs to the side that carries on, which spares a flag and a merge.
                for jumping, other in ((statement.body, statement.orelse), (statement.orelse, statement.body)):
                    if _always_jumps(jumping):
                        other += rest
                        rest = []
                        break
            lowered += self._statement(statement, loops)
            return lowered + _unless(loops[-1].skipped if loops else _RETURNED, self.block(rest, loops), statement)
        return lowered

    def _statement(self, statement: ast.stmt, loops: tuple[_Flags, ...]) -> list[ast.stmt]:
        if isinstance(statement, ast.Return):
            result = placed(assign(RESULT, statement.value or ast.Constant(None)), statement)
            return [result, *(_set(flag, True, statement) for flag in (_RETURNED, *itertools.chain(*loops)))]
        if isinstance(statement, ast.Break):
            return [_set(flag, True, statement) for flag in loops[-1]]
        if isinstance(statement, ast.Continue):
            return [_set(loops[-1].skipped, True, statement)]
        if isinstance(statement, ast.For | ast.While):
            return self._loop(statement, loops)
        skips_else = hasattr(statement, "handlers") and _jumps_out(blocks(statement)[0])
        for block in blocks(statement):
            block[:] = self.block(block, loops)
        if skips_else:
            orelse = blocks(statement)[1]
            orelse[:] = _unless(loops[-1].skipped if loops else _RETURNED, orelse[:], statement)
        return [statement]

    def _loop(self, loop: ast.For | ast.While, loops: tuple[_Flags, ...]) -> list[ast.stmt]:
        number = next(self._numbers)
        flags = _Flags(f"tw.skipped{number}", f"tw.stopped{number}")
        reset = [_set(flags.skipped, False, loop)] if _jumps_out(loop.body) else []
        stops = _jumps_out(loop.body, (ast.Return, ast.Break))
        returns = [RESULT, _RETURNED, *itertools.chain(*loops)] if _jumps_out(loop.body, (ast.Return,)) else []
        condition = f"{CONDITION}{number}" if isinstance(loop, ast.While) else ""
        stopped = flags.stopped if stops else ""
        self.exits[loop] = Exits(condition, stopped, frozenset(filter(None, [condition, stopped, *returns])))

        loop.body = reset + self.block(loop.body, (*loops, flags))
        orelse, loop.orelse = self.block(loop.orelse, loops), []
        before = [_set(stopped, False, loop)] if stops else []
        if isinstance(loop, ast.While):
            test: ast.stmt = placed(assign(condition, loop.test), loop)
            before.append(copy.deepcopy(test))
            loop.body += [_set(condition, False, loop), *_unless(stopped, [test], loop)] if stops else [test]
            loop.test = placed(load(condition), loop)
        elif stops:
            item = f"tw.item{number}"
            take = placed(ast.Assign([loop.target], load(item)), loop)
            loop.target = placed(ast.Name(item, ast.Store()), loop)
            loop.body = _unless(stopped, [take, *loop.body], loop)
        return [*before, loop, *(_unless(stopped, orelse, loop) if stops else orelse)]


def lower_jumps(function: ast.FunctionDef) -> dict[ast.stmt, Exits]:
    """Rewrites the function's body in place. Returns how each of the loops ends."""
    if any(_jumps_out(getattr(node, "finalbody", [])) for node in walk_scope(function.body)):
        return {}  # Such a jump also discards an exception, which a flag cannot do.
    last = function.body[-1]
    ending = function.body.pop() if isinstance(last, ast.Return) else placed(ast.Return(None), last)
    lowering = _Lowering()
    if _jumps_out(function.body):
        body = lowering.block([*function.body, ending], ())
        function.body = [_set(_RETURNED, False, function), *body, placed(ast.Return(load(RESULT)), last)]
    else:
        function.body = [*lowering.block(function.body, ()), ending]
    return lowering.exits
