"""Rewrites a syntax tree so that its control flow goes through hooks.py. Statements stay in their own frame."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from pypto._recording.rewriting import syntax
from pypto._recording.rewriting.jumps import CONDITION, lower_jumps
from pypto._recording.rewriting.liveness import Site, analyse
from pypto._recording.rewriting.syntax import assign, call, load, placed, strings, thunk

HOOKS, SITES = "tw.hooks", "tw.sites"
_FRAME = "tw.frame"
_SCALAR_METHODS = frozenset({"min", "max", "concrete", "is_concrete"})
_COMPARISONS = {
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.Is: "is_", ast.IsNot: "is_not", ast.In: "in_", ast.NotIn: "not_in",
}  # fmt: skip


def _naming(variable: str) -> ast.expr:
    return call(_FRAME, "name", ast.Constant(variable), load(variable))


class Instrumenter(ast.NodeTransformer):
    """Rewrites a function and all that are nested in it.

    Args:
        free_variables: Those that the function takes from the ones around it.
        catches: Whether loops see the exceptions of their bodies, which takes one of Python's 20 nested blocks each.
    """

    def __init__(self, free_variables: Iterable[str], *, catches: bool) -> None:
        self._variables = set(free_variables)
        self.sites: list[Site] = []
        self._catches = catches
        self._own_sites: dict[ast.stmt, Site] = {}
        self._arguments = ast.arguments([], [], None, [], [], None, [])

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        module = ast.Module(statements, [])
        self.generic_visit(module)
        return module.body

    def _enter(self, statement: ast.stmt, method: str, *values: ast.expr) -> tuple[str, ast.stmt]:
        """A statement that starts the construct, and the name under which it keeps it."""
        name = f"tw.{method}{len(self.sites)}"
        site = ast.Subscript(load(SITES), ast.Constant(len(self.sites)), ast.Load())
        self.sites.append(self._own_sites[statement])
        return name, assign(name, call(_FRAME, method, *values, site))

    def _test(self, node: ast.expr, hook: str = "truth") -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and syntax.can_defer(node.values[1:]):
            return self._short_circuit(node, [self._test(value, hook) for value in node.values])
        return placed(call(HOOKS, hook, self.visit(node)), node)

    @staticmethod
    def _short_circuit(node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        hook = "both" if isinstance(node.op, ast.And) else "either"
        return placed(call(HOOKS, hook, values[0], *map(thunk, values[1:])), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        outer = self._own_sites, self._arguments, self._variables
        self._variables = self._variables | syntax.parameter_names(node.args) | syntax.bound_names(node.body)
        node.args.defaults = [self.visit(default) for default in node.args.defaults]
        documentation = [node.body.pop(0)] if len(node.body) > 1 and ast.get_docstring(node) else []
        declarations = [inner for inner in syntax.walk_scope(node.body) if isinstance(inner, ast.Global | ast.Nonlocal)]
        self._own_sites, self._arguments = analyse(node, lower_jumps(node)), node.args
        names = syntax.parameter_names(node.args).union(*(site.mentioned for site in self._own_sites.values()))
        # A closure over the variables turns them into cells, which the hooks can read and write.
        variables = thunk(ast.Tuple([load(name) for name in sorted(names | syntax.bound_names(node.body))], ast.Load()))
        rebound = strings(sorted(syntax.parameter_names(node.args) & syntax.bound_names(node.body)))
        frame = placed(assign(_FRAME, call(HOOKS, "Frame", variables, rebound)), node)
        node.body = [*documentation, *declarations, frame, *self._block(node.body)]
        self._own_sites, self._arguments, self._variables = outer
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AsyncFunctionDef:
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        node.body = [self.visit(inner) if isinstance(inner, ast.FunctionDef) else inner for inner in node.body]
        return node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.stmt:
        return placed(ast.Pass(), node)  # It has moved to the top of the function.

    visit_Nonlocal = visit_Global

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        node.body = self._block(node.body)
        return node

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        name, start = self._enter(node, "branch", self._test(node.test))
        first = ast.If(ast.Attribute(load(name), "runs_first", ast.Load()), self._block(node.body), [])
        second = ast.If(call(name, "runs_second"), self._block(node.orelse) or [ast.Pass()], [])
        return [placed(statement, node) for statement in (start, first, second, ast.Expr(call(name, "end")))]

    def _loop_body(self, node: ast.For | ast.While, name: str) -> list[ast.stmt]:
        body = self._block(node.body)
        return [placed(ast.With([ast.withitem(load(name), None)], body), node)] if self._catches else body

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        name, start = self._enter(node, "loop", self.visit(node.iter))
        node.target, node.iter = self.visit(node.target), placed(load(name), node)
        node.body, node.orelse = self._loop_body(node, name), self._block(node.orelse)
        if flag := self._own_sites[node].exits.stopped:
            node.body.append(placed(ast.If(call(name, "stops", load(flag)), [ast.Break()], []), node))
        return [placed(start, node), node]

    def visit_While(self, node: ast.While) -> ast.While | list[ast.stmt]:
        if self._own_sites[node].exits.condition:
            name, start = self._enter(node, "while_loop")
            loop = ast.For(ast.Name("tw.nothing", ast.Store()), load(name), self._loop_body(node, name), [])
            return [placed(start, node), placed(loop, node)]
        node.test = placed(call(HOOKS, "keeps_going", self._test(node.test)), node)
        node.body, node.orelse = self._block(node.body), self._block(node.orelse)
        return node

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> ast.stmt | list[ast.stmt]:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = sorted(syntax.bound_names(targets))
        if node.value is not None and names and names[0].startswith(CONDITION):
            node.value = self._test(node.value, "loop_condition")
            return node
        self.generic_visit(node)
        if node.value is None:
            return node
        calls = [_naming(name) for name in names if not syntax.is_generated(name)]
        if parameters := syntax.parameter_names(self._arguments).intersection(names):
            calls.append(call(_FRAME, "rebound", strings(sorted(parameters))))
        return [node, *(placed(ast.Expr(each), node) for each in calls)]

    visit_AnnAssign = visit_Assign

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        return [node, *(placed(ast.Expr(_naming(name)), node) for name in sorted(syntax.bound_names([node.target])))]

    def visit_Return(self, node: ast.Return) -> ast.Return:
        if node.value is not None:
            node.value = placed(call(HOOKS, "returning", self.visit(node.value)), node)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        message = (
            node.msg if node.msg is not None and syntax.can_defer([node.msg]) else ast.Constant("the assertion failed")
        )
        node.test = placed(call(HOOKS, "asserts", self._test(node.test), thunk(message)), node)
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.stmt | list[ast.stmt]:
        if node.exc is None:
            return node
        make = assign("tw.error", self.visit(node.exc))
        node.exc = placed(load("tw.error"), node)
        return [placed(make, node), placed(ast.If(call(_FRAME, "raises_now", load("tw.error")), [node], []), node)]

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not syntax.can_defer(node.values[1:]):
            return self.generic_visit(node)
        return self._short_circuit(node, [self.visit(value) for value in node.values])

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return placed(call(HOOKS, "divide", node.left, node.right), node) if isinstance(node.op, ast.Div) else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return placed(call(HOOKS, "negate", self._test(node.operand)), node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not syntax.can_defer([node.body, node.orelse]):
            return self.generic_visit(node)
        sides = (thunk(self.visit(side)) for side in (node.body, node.orelse))
        return placed(call(HOOKS, "choose", self._test(node.test), *sides), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_plain = len(node.ops) == 1 and not isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn)
        is_plain &= getattr(node.comparators[0], "value", 0) is not None
        can_defer = syntax.can_defer(node.comparators[1:])
        self.generic_visit(node)
        if is_plain or not can_defer:
            return node
        names = strings(_COMPARISONS[type(op)] for op in node.ops)
        second, *others = node.comparators
        return placed(call(HOOKS, "compare", names, node.left, second, *map(thunk, others)), node)

    def visit_Call(self, node: ast.Call) -> ast.Call:
        if getattr(node.func, "id", None) == "vars" and not node.args:
            return node
        if (variable := syntax.named_variable(node)) in self._variables:
            value = call(HOOKS, "variable_or_name", node.args[0], thunk(load(str(variable))))
            return placed(ast.Call(call(HOOKS, "callee", self.visit(node.func)), [value], []), node)
        positional = [*self._arguments.posonlyargs, *self._arguments.args]
        if getattr(node.func, "id", None) == "super" and not node.args and positional:
            # Without arguments it looks at its own frame, which may now be a lambda's.
            node.args = [placed(load(name), node) for name in ("__class__", positional[0].arg)]
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr in _SCALAR_METHODS:
            node.func.value = placed(call(HOOKS, "with_scalar_methods", node.func.value), node.func.value)
        node.func = placed(call(HOOKS, "callee", node.func), node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if not isinstance(node.slice, ast.Constant | ast.Slice | ast.Tuple):
            node.value = placed(call(HOOKS, "indexable", node.value), node.value)
        return node
