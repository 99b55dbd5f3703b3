"""Small tools for Python's syntax trees. The names that we add contain a dot, so they clash with none of the user's."""

from __future__ import annotations

import ast
import keyword
from collections.abc import Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node", bound=ast.AST)

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def is_generated(name: str) -> bool:
    return name.startswith("tw.")


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def call(owner: str, method: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(load(owner), method, ast.Load()), list(arguments), [])


def strings(texts: Iterable[str]) -> ast.Tuple:
    return ast.Tuple([ast.Constant(text) for text in texts], ast.Load())


def thunk(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), body)


def placed(node: Node, like: ast.stmt | ast.expr) -> Node:
    """Gives the nodes that have no position that of `like`, or of its first line if it is a statement with a body."""
    is_header = isinstance(like, ast.stmt) and hasattr(like, "body")
    pending: list[ast.AST] = [node]
    while pending:
        inner = pending.pop()
        if hasattr(inner, "lineno"):
            continue
        if "lineno" in inner._attributes:
            # A call on an attribute takes the line on which the attribute ends.
            short = is_header or isinstance(inner, ast.Attribute)
            end = (like.lineno, like.col_offset) if short else (like.end_lineno, like.end_col_offset)
            vars(inner).update(lineno=like.lineno, col_offset=like.col_offset, end_lineno=end[0], end_col_offset=end[1])
        pending += ast.iter_child_nodes(inner)
    return node


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but stays out of nested functions and classes, and skips comprehensions' own variables."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def named_variable(node: ast.AST) -> str | None:
    """`x`, for `SymbolicScalar("x")`, which reads the variable of that name if there is one."""
    if not isinstance(node, ast.Call) or len(node.args) != 1 or node.keywords:
        return None
    callee, name = getattr(node.func, "attr", getattr(node.func, "id", None)), getattr(node.args[0], "value", None)
    is_named = callee in ("SymbolicScalar", "symbolic_scalar") and isinstance(name, str)
    return str(name) if is_named and str(name).isidentifier() and not keyword.iskeyword(str(name)) else None


def bound_name(node: ast.AST) -> str | None:
    """The name that this one node binds or deletes."""
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.MatchMapping):
        return node.rest
    named = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar
    return getattr(node, "name", None) if isinstance(node, named) else None


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in walk_scope(nodes) if (name := bound_name(node))}


def parameter_names(arguments: ast.arguments) -> set[str]:
    every = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return {argument.arg for argument in every if argument is not None}


def blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The statement lists directly inside a statement, in the same scope."""
    if isinstance(statement, SCOPES):
        return []
    clauses = [*getattr(statement, "handlers", []), *getattr(statement, "cases", [])]
    own = [getattr(statement, field) for field in ("body", "orelse", "finalbody") if hasattr(statement, field)]
    return own + [clause.body for clause in clauses]


def can_defer(expressions: list[ast.expr]) -> bool:
    """Whether they mean the same inside a lambda."""
    tied = ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await
    return not any(isinstance(node, tied) for node in walk_scope(expressions))
