"""Works out which names each loop and branch of a function reads, writes and passes on.

A name that is wrongly thought dead is unbound while recording, so a mistake here gives an error, not a wrong result.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pypto._recording.rewriting import syntax
from pypto._recording.rewriting.jumps import Exits

Names = frozenset[str]
_NONE: Names = frozenset()
_ACCUMULATING = (ast.Add, ast.Sub, ast.Mult, ast.BitOr, ast.BitAnd, ast.BitXor)


@dataclass(frozen=True)
class Site:
    """An `if` statement or a loop."""

    mentioned: Names
    attributes: Names
    stored_attributes: Names
    assigned: Names
    owned: Names
    """The function's own variables. Only these can be dead."""
    live_after: Names
    yields: bool
    is_loop: bool = False
    live_at_head: Names = _NONE
    """The names whose values at the start of an iteration matter."""
    rebound: Names = _NONE
    """The names assigned other than by `+=` and the like, which keep a tensor the same object."""
    self_views: Names = _NONE
    """The names that are only ever assigned a view or reshape of themselves."""
    exits: Exits = field(default_factory=Exits)
    steps: dict[str, int | str] = field(default_factory=dict)
    """For each name whose only assignment adds a literal or another name to it in every iteration, what it adds."""
    accumulators: Names = _NONE
    """The names that are mentioned only in one `name = name + ...` or the like, outside any inner loop."""


class _Effect(NamedTuple):
    reads: Names = _NONE
    """Before any write."""
    writes: Names = _NONE
    """On every path."""

    def then(self, other: _Effect) -> _Effect:
        return _Effect(self.reads | (other.reads - self.writes), self.writes | other.writes)

    def live_before(self, live_after: Names) -> Names:
        return self.reads | (live_after - self.writes)


def _used_names(nodes: Iterable[ast.AST]) -> Names:
    """The names that they take from, or give to, the scope that they are in."""
    names: set[str] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, syntax.SCOPES + syntax.COMPREHENSIONS):
            names |= _free_names(node)
            continue
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif variable := syntax.named_variable(node):
            names.add(variable)
        pending += ast.iter_child_nodes(node)
    return frozenset(names)


def _own_names(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Names:
    body = function.body if isinstance(function.body, list) else [function.body]
    declarations = (node for node in syntax.walk_scope(body) if isinstance(node, ast.Global | ast.Nonlocal))
    shared = {name for node in declarations for name in node.names}
    return frozenset((syntax.bound_names(body) | syntax.parameter_names(function.args)) - shared)


def _free_names(scope: ast.AST) -> Names:
    """What a nested function, class or comprehension takes from around it."""
    inner = _used_names(ast.iter_child_nodes(scope))
    if isinstance(scope, syntax.FUNCTIONS):
        return inner - _own_names(scope) | _used_names([scope.args, *getattr(scope, "decorator_list", [])])
    if isinstance(scope, syntax.COMPREHENSIONS):
        own = syntax.bound_names(generator.target for generator in scope.generators)
        return inner - own | _used_names([scope.generators[0].iter])
    return inner


def _viewed_name(value: ast.expr) -> str | None:
    """`x`, for `x[...]`, `x.view(...)`, `pypto.reshape(x, ...)` and the like."""
    sources: list[ast.expr] = []
    if isinstance(value, ast.Subscript):
        sources = [value.value]
    elif isinstance(value, ast.Call):
        function = value.func
        if getattr(function, "attr", getattr(function, "id", None)) in ("view", "reshape"):
            first = value.args[:1] or [keyword.value for keyword in value.keywords if keyword.arg == "input"]
            is_method = isinstance(function, ast.Attribute) and getattr(function.value, "id", None) != "pypto"
            sources = [function.value] if is_method and isinstance(function, ast.Attribute) else first
    if not sources:
        return None
    return sources[0].id if isinstance(sources[0], ast.Name) else _viewed_name(sources[0])


def _update(statement: ast.AST) -> tuple[str, ast.operator, ast.expr] | None:
    """The name, the operator and the other operand of `x += y`, `x = x + y`, `x = y * x` and the like."""
    if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
        return statement.target.id, statement.op, statement.value
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1 and isinstance(statement.value, ast.BinOp):
        name, value = syntax.bound_name(statement.targets[0]), statement.value
        for own, other in ((value.left, value.right), (value.right, value.left)):
            if isinstance(own, ast.Name) and own.id == name:
                return own.id, value.op, other
    return None


def _steps(body: list[ast.stmt], bindings: Counter[str]) -> dict[str, int | str]:
    steps: dict[str, int | str] = {}
    for name, operator, step in filter(None, map(_update, body)):
        if bindings[name] > 1 or not isinstance(operator, ast.Add):
            continue
        if isinstance(step, ast.Constant) and isinstance(step.value, int):
            steps[name] = step.value
        elif isinstance(step, ast.Name) and step.id not in bindings:
            steps[name] = step.id
    return steps


def _accumulators(body: list[ast.stmt]) -> Names:
    """A number in one of these can be a tensor that is full of it from the start, and nothing can tell."""
    mentions = Counter(node.id for root in body for node in ast.walk(root) if isinstance(node, ast.Name))
    names, pending = set(), list(body)
    while pending:
        statement = pending.pop()
        if isinstance(statement, ast.If):
            pending += [*statement.body, *statement.orelse]
        update, own_mentions = _update(statement), 1 if isinstance(statement, ast.AugAssign) else 2
        if update and isinstance(update[1], _ACCUMULATING) and mentions[update[0]] == own_mentions:
            names.add(update[0])
    return frozenset(names)


class _Analysis:
    def __init__(self, function: ast.FunctionDef, exits: dict[ast.stmt, Exits]) -> None:
        self._exits = exits
        nodes = list(syntax.walk_scope(function.body))
        self._owned = _own_names(function)
        consumed = {argument for node in nodes if isinstance(node, ast.Call) for argument in node.args}
        self._closures = [
            (node.lineno, _free_names(node) & self._owned)
            for node in nodes
            if isinstance(node, syntax.SCOPES) or (isinstance(node, ast.GeneratorExp) and node not in consumed)
        ]
        self._effects: dict[ast.stmt, _Effect] = {}
        self.sites: dict[ast.stmt, Site] = {}

    def _reads(self, root: ast.AST) -> Names:
        names: set[str] = set()
        pending = [root]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Call | ast.Return | ast.For | ast.Yield | ast.comprehension):
                # A closure made further up may run now.
                line = getattr(node, "end_lineno", None) or 0
                names.update(*(free for start, free in self._closures if start <= line))
            if isinstance(node, syntax.SCOPES + syntax.COMPREHENSIONS):
                names |= _free_names(node)
                if isinstance(node, syntax.COMPREHENSIONS):
                    names.update(*(free for start, free in self._closures if start <= node.lineno))
                continue
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                names.add(node.target.id)
            elif variable := syntax.named_variable(node):
                names.add(variable)
            pending += ast.iter_child_nodes(node)
        return frozenset(names)

    def _simple(self, node: ast.AST) -> _Effect:
        nodes = list(syntax.walk_scope([node]))
        unsure = {inner.target.id for inner in nodes if isinstance(inner, ast.NamedExpr)}
        if isinstance(node, ast.AnnAssign) and node.value is None:
            return _Effect()
        return _Effect(self._reads(node), frozenset(syntax.bound_names([node]) - unsure))

    def _block(self, statements: list[ast.stmt]) -> _Effect:
        effect = _Effect()
        for statement in statements:
            if statement not in self._effects:
                self._effects[statement] = self._effect(statement)
            effect = effect.then(self._effects[statement])
        return effect

    def _iteration(self, loop: ast.For | ast.While) -> _Effect:
        return self._simple(loop.target if isinstance(loop, ast.For) else loop.test).then(self._block(loop.body))

    def _effect(self, statement: ast.stmt) -> _Effect:
        if isinstance(statement, ast.If):
            first, second = self._block(statement.body), self._block(statement.orelse)
            return self._simple(statement.test).then(_Effect(first.reads | second.reads, first.writes & second.writes))
        if isinstance(statement, ast.For | ast.While):
            header = self._reads(statement.iter) if isinstance(statement, ast.For) else _NONE
            return _Effect(header | self._iteration(statement).reads | self._block(statement.orelse).reads)
        if isinstance(statement, ast.With):
            header = _NONE.union(*map(self._reads, statement.items))
            return _Effect(header, frozenset(syntax.bound_names(statement.items))).then(self._block(statement.body))
        return _Effect(self._reads(statement)) if syntax.blocks(statement) else self._simple(statement)

    def annotate(self, statements: list[ast.stmt], live: Names) -> None:
        for statement in reversed(statements):
            before = self._block([statement]).live_before(live)
            inside = live
            if isinstance(statement, ast.If):
                self.sites[statement] = self._site([*statement.body, *statement.orelse], live)
            elif isinstance(statement, ast.For | ast.While):
                after = self._block(statement.orelse).live_before(live)
                head = self._iteration(statement).live_before(after)
                self.sites[statement] = self._loop_site(statement, after, head)
                inside = after | head
            elif not isinstance(statement, ast.With):
                inside = live | before
            for block in syntax.blocks(statement):
                self.annotate(block, inside)
            live = before

    def _loop_site(self, loop: ast.For | ast.While, live_after: Names, live_at_head: Names) -> Site:
        body: list[ast.AST] = [loop.target if isinstance(loop, ast.For) else loop.test, *loop.body]
        nodes = list(syntax.walk_scope(body))
        updates = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
        views = {
            node.targets[0]
            for node in nodes
            if isinstance(node, ast.Assign) and (syntax.bound_name(node.targets[0]) or "") == _viewed_name(node.value)
        }
        bindings = [(node, name) for node in nodes if (name := syntax.bound_name(node))]
        site = self._site(body, live_after)
        # A `while` that restarted what its condition reads would never end.
        self_views = site.assigned - {name for node, name in bindings if node not in views}
        return replace(
            site,
            is_loop=True,
            live_at_head=live_at_head,
            rebound=frozenset(name for node, name in bindings if node not in updates),
            self_views=self_views if isinstance(loop, ast.For) else _NONE,
            exits=self._exits.get(loop, Exits()),
            steps=_steps(loop.body, Counter(name for _, name in bindings)),
            accumulators=_accumulators(loop.body).difference(*(free for _, free in self._closures)),
        )

    def _site(self, body: list[ast.AST], live_after: Names) -> Site:
        nodes = list(syntax.walk_scope(body))
        assigned = frozenset(name for node in nodes if (name := syntax.bound_name(node)))
        attributes = [node for root in body for node in ast.walk(root) if isinstance(node, ast.Attribute)]
        return Site(
            mentioned=_used_names(body) | assigned,
            attributes=frozenset(node.attr for node in attributes),
            stored_attributes=frozenset(node.attr for node in attributes if not isinstance(node.ctx, ast.Load)),
            assigned=assigned,
            owned=self._owned,
            live_after=live_after,
            yields=any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes),
        )


def analyse(function: ast.FunctionDef, exits: dict[ast.stmt, Exits]) -> dict[ast.stmt, Site]:
    """The site of each `if` and loop of a function whose jumps have been lowered."""
    analysis = _Analysis(function, exits)
    analysis.annotate(function.body, _NONE)
    return analysis.sites
