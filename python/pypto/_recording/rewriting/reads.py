"""Rewrites a syntax tree, after its control flow, so that its reads go through guards/hooks.py."""

from __future__ import annotations

import ast
from typing import Any

from pypto._recording.rewriting.control_flow import HOOKS
from pypto._recording.rewriting.syntax import assign, call, can_defer, is_generated, load, placed, thunk

_OUTPUT = "tw.output"
_OUTPUT_NAMES = frozenset({"print", "pprint", "write", "debug", "info", "warn", "warning", "error", "critical", "log"})
# What each of control flow's hooks reads of its arguments. The others may read anything.
_READ_BY = {
    **dict.fromkeys(("callee", "returning", "indexable", "with_scalar_methods", "choose", "negate", "keeps_going")),
    **dict.fromkeys(("Frame", "branch", "while_loop", "name", "raises_now", "rebound", "stops")),
    **dict.fromkeys(("truth", "loop_condition", "both", "either"), "tested"),
    "loop": "iterated",
}


def _is_added(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and is_generated(node.id)


def _hook_name(node: ast.AST) -> str | None:
    is_hook = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and _is_added(node.func.value)
    return node.func.attr if is_hook else None  # type: ignore[attr-defined]


def _hook(name: str) -> ast.expr:
    return ast.Attribute(ast.Attribute(load(HOOKS), "reads", ast.Load()), name, ast.Load())


def _read(hook: str, like: ast.expr, *arguments: ast.expr) -> ast.expr:
    return placed(ast.Call(_hook(hook), list(arguments), []), like)


def _wrap(hook: str | None, node: Any) -> Any:
    if hook is None or node is None or isinstance(node, ast.Constant | ast.JoinedStr):
        return node
    if isinstance(node, ast.Slice):
        node.lower, node.upper, node.step = (_wrap(hook, part) for part in (node.lower, node.upper, node.step))
    elif isinstance(node, ast.Starred):
        node.value = _wrap(hook, node.value)
    elif isinstance(node, ast.Tuple) and hook == "used":
        node.elts = [_wrap(hook, each) for each in node.elts]
    else:
        return _read(hook, node, node)
    return node


def _pattern(target: ast.expr) -> Any:
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(_pattern, target.elts))
    return _pattern(target.value) if isinstance(target, ast.Starred) else None


def _unpacking(hook: str, target: ast.expr, value: ast.expr) -> ast.expr:
    pattern = _pattern(target)
    return _read(hook, value, ast.Constant(pattern), value) if pattern else value


# The fields whose values Python itself reads, with the hook for each.
_FIELDS: dict[type, dict[str, str]] = {
    ast.BinOp: {"left": "used", "right": "used"},
    ast.UnaryOp: {"operand": "used"},
    ast.BoolOp: {"values": "tested"},
    ast.IfExp: {"test": "tested"},
    ast.FormattedValue: {"value": "used"},
    ast.Set: {"elts": "used"},
    ast.SetComp: {"elt": "used"},
    ast.DictComp: {"key": "used"},
    ast.withitem: {"context_expr": "used"},
    ast.match_case: {"guard": "tested"},
    # A library may be the one that takes these.
    ast.GeneratorExp: {"elt": "used"},
    ast.Yield: {"value": "used"},
    ast.YieldFrom: {"value": "used"},
}


class ReadInstrumenter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._in_class = False

    def generic_visit(self, node: ast.AST) -> Any:
        # Annotations may be kept as text, and patterns cannot hold calls.
        skipped = {name: getattr(node, name) for name in ("annotation", "returns", "pattern") if hasattr(node, name)}
        vars(node).update(dict.fromkeys(skipped))
        super().generic_visit(node)
        vars(node).update(skipped)
        for field, hook in _FIELDS.get(type(node), {}).items():
            old = getattr(node, field)
            setattr(node, field, [_wrap(hook, each) for each in old] if isinstance(old, list) else _wrap(hook, old))
        return node

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> ast.stmt:
        outer, self._in_class = self._in_class, isinstance(node, ast.ClassDef)
        self.generic_visit(node)
        self._in_class = outer
        node.decorator_list = [placed(call(HOOKS, "callee", each), each) for each in node.decorator_list]
        if isinstance(node, ast.ClassDef):
            node.decorator_list.append(placed(_hook("defined"), node))
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _definition

    def visit_Lambda(self, node: ast.Lambda) -> ast.Lambda:
        self.generic_visit(node)
        node.body = _wrap("used", node.body)
        return node

    def _access(self, node: ast.Attribute | ast.Subscript, *, is_update: bool = False) -> ast.expr:
        if _is_added(node.value):
            return node
        self.generic_visit(node)
        if isinstance(node, ast.Subscript):
            node.slice = _wrap("used", node.slice)
        if not isinstance(node.ctx, ast.Del):
            hook = "items" if isinstance(node, ast.Subscript) else "attributes"
            callee = ast.Attribute(load(HOOKS), "callee", ast.Load())
            node.value = _read(hook, node.value, callee, node.value, ast.Constant(is_update))
        return node

    visit_Attribute = visit_Subscript = _access

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt | list[ast.stmt]:
        node.value = _wrap("used", self.visit(node.value))
        if not isinstance(node.target, ast.Name):
            self._access(node.target, is_update=True)
            return node
        return [placed(ast.Expr(_read("augmented", node.target, load(node.target.id))), node), node]

    def visit_Assign(self, node: ast.Assign) -> ast.Assign:
        self.generic_visit(node)
        for target in node.targets:
            node.value = _unpacking("unpacked", target, node.value)
        return node

    def visit_For(self, node: ast.For) -> ast.For:
        self.generic_visit(node)
        node.iter = node.iter if _is_added(node.iter) else _wrap("iterated", node.iter)
        node.iter = _unpacking("each_unpacked", node.target, node.iter)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        self.generic_visit(node)
        node.iter = _unpacking("each_unpacked", node.target, _wrap("iterated", node.iter))
        node.ifs = [_wrap("tested", each) for each in node.ifs]
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.Starred:
        self.generic_visit(node)
        return _wrap("iterated", node) if isinstance(node.ctx, ast.Load) else node

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        self.generic_visit(node)
        node.value = _wrap(None if node.arg else "searched", node.value)
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.Dict:
        self.generic_visit(node)
        node.values = [_wrap(None if key else "searched", value) for key, value in zip(node.keys, node.values)]
        node.keys = [_wrap("used", key) for key in node.keys]
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.Compare:
        self.generic_visit(node)
        node.left, *node.comparators = (_wrap("used", each) for each in (node.left, *node.comparators))
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        """The message is left alone: it cannot reach a result."""
        if _hook_name(node.test) == "asserts" and isinstance(node.test, ast.Call):
            node.test.args[0] = self.visit(node.test.args[0])
        return node

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        patterns = [inner for case in node.cases for inner in ast.walk(case.pattern)]
        names = [
            *(each.value for each in patterns if isinstance(each, ast.MatchValue)),
            *(key for each in patterns if isinstance(each, ast.MatchMapping) for key in each.keys),
        ]
        copies = [self.visit(ast.parse(ast.unparse(name), mode="eval").body) for name in names]
        for inner in (inner for each in copies for inner in ast.walk(each)):
            ast.copy_location(inner, node.subject)
        self.generic_visit(node)
        node.subject = _wrap("used", node.subject)
        return [*(placed(ast.Expr(_wrap("used", each)), node) for each in copies), node]

    def visit_Expr(self, node: ast.Expr) -> ast.stmt | list[ast.stmt]:
        called: Any = getattr(node.value, "func", None)
        function = called.args[0] if _hook_name(called) == "callee" else None
        name = getattr(function, "id", None) or getattr(function, "attr", None)
        if name not in _OUTPUT_NAMES or self._in_class or not can_defer([node.value]):
            return self.generic_visit(node)  # type: ignore[no-any-return]
        self.generic_visit(node)
        outer: Any = node.value
        start, called.args[0] = placed(assign(_OUTPUT, called.args[0]), node), placed(load(_OUTPUT), node)

        def shown(argument: ast.expr) -> ast.expr:
            is_starred = isinstance(argument, ast.Starred)
            return argument if is_starred else _read("shown", argument, load(_OUTPUT), thunk(argument))

        outer.args = [*map(shown, outer.args)]
        for keyword in outer.keywords:
            keyword.value = shown(keyword.value)
        return [start, node]

    def _argument(self, hook: str | None, node: ast.expr, *, may_be_thunk: bool) -> ast.expr:
        if may_be_thunk and isinstance(node, ast.Lambda):
            node.body = _wrap(hook, self.visit(node.body))
            return node
        return _wrap(hook, self.visit(node))  # type: ignore[no-any-return]

    def visit_Call(self, node: ast.Call) -> ast.Call:
        name = _hook_name(node)
        if name is None:
            self.generic_visit(node)
            if _hook_name(node.func) != "callee":
                node.func = placed(call(HOOKS, "callee", node.func), node.func)
            return node
        hooks = [_READ_BY.get(name, "used")] * len(node.args)
        if name == "loop":
            hooks[1] = None
        if name == "compare":
            comparisons = ast.literal_eval(node.args[0])
            if set(comparisons) <= {"is_", "is_not"}:
                hooks = [None] * len(hooks)
            elif comparisons[-1] in ("in_", "not_in"):
                hooks[-1] = "searched"
        first_thunk = {"Frame": 0, "choose": 1, "both": 1, "either": 1, "compare": 3}.get(name, len(hooks))
        node.args = [
            self._argument(hook, argument, may_be_thunk=at >= first_thunk)
            for at, (hook, argument) in enumerate(zip(hooks, node.args, strict=True))
        ]
        return node
