"""Compiles the rewritten form of a function."""

from __future__ import annotations
import __future__

import ast
import copy
import os
import threading
import types
import warnings
import weakref
from typing import NamedTuple

from pypto._recording.rewriting import syntax
from pypto._recording.rewriting.control_flow import HOOKS, SITES, Instrumenter
from pypto._recording.rewriting.liveness import Site
from pypto._recording.rewriting.reads import ReadInstrumenter
from pypto._recording.rewriting.source import Definition, code_objects, find_definition


class _Rewritten(NamedTuple):
    code: types.CodeType
    sites: tuple[Site, ...]


# By identity, since equal code objects may come from different files.
_cache: dict[int, _Rewritten | None] = {}
# Neither Python's compiler nor its warning filters are safe across threads.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _bare_copy(definition: Definition) -> ast.FunctionDef | ast.Lambda:
    """The function without what was evaluated when it was defined, and with private variables as they are stored."""
    node = copy.deepcopy(definition.node)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for inner in ast.walk(node.args):
        if isinstance(inner, ast.arg):
            inner.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = "tw.function", [], None
        vars(node)["type_params"] = []
    if prefix := (definition.class_name or "").lstrip("_"):
        for inner in ast.walk(node):
            if isinstance(inner, ast.Name) and inner.id.startswith("__") and not inner.id.endswith("__"):
                inner.id = f"_{prefix}{inner.id}"
    return node


def _compile(original: types.CodeType, definition: Definition, *, catches: bool) -> _Rewritten:
    instrumenter = Instrumenter(original.co_freevars, catches=catches)
    node = ReadInstrumenter().visit(instrumenter.visit(_bare_copy(definition)))
    # An enclosing function supplies the free variables, and an enclosing class mangles private attributes.
    module = ast.parse(f"class {definition.class_name or '_'}:\n def factory(): pass")
    owner = module.body[0]
    assert isinstance(owner, ast.ClassDef)
    factory = owner.body[0]
    assert isinstance(factory, ast.FunctionDef)
    factory.args.args = [syntax.placed(ast.arg(name), factory) for name in (*original.co_freevars, HOOKS, SITES)]
    factory.body = [node if isinstance(node, ast.FunctionDef) else syntax.placed(ast.Return(node), node)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        flags = original.co_flags & __future__.annotations.compiler_flag
        compiled = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    code = list(code_objects(compiled))[3]
    return _Rewritten(code.replace(co_name=original.co_name), tuple(instrumenter.sites))


def _rewrite(function: types.FunctionType) -> _Rewritten | None:
    definition = find_definition(function)
    if definition is None:
        return None
    try:
        try:
            return _compile(function.__code__, definition, catches=True)
        except SyntaxError:  # Too many nested blocks.
            return _compile(function.__code__, definition, catches=False)
    except RecursionError:
        return None


def rewritten(function: types.FunctionType, hooks: types.ModuleType) -> types.FunctionType:
    """The function with its control flow going through `hooks`, or the function itself if its source is missing."""
    original = function.__code__
    if HOOKS in original.co_freevars:
        return function
    with _lock:
        if id(original) not in _cache:
            _cache[id(original)] = _rewrite(function)
            weakref.finalize(original, _cache.pop, id(original), None)
    entry = _cache[id(original)]
    if entry is None:
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells |= {HOOKS: types.CellType(hooks), SITES: types.CellType(entry.sites)}
    closure = tuple(cells[name] for name in entry.code.co_freevars)
    result = types.FunctionType(entry.code, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__, result.__qualname__ = function.__kwdefaults__, function.__qualname__
    return result
