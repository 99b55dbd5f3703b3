"""Finds the syntax tree that a function was compiled from."""

from __future__ import annotations

import ast
import collections
import dis
import functools
import linecache
import sys
import types
import warnings
from collections.abc import Iterator
from typing import NamedTuple

Function = ast.FunctionDef | ast.Lambda

_OPERATORS = ("BINARY_", "INPLACE_", "COMPARE_OP", "CONTAINS_OP", "UNARY_NEGATIVE", "UNARY_INVERT")
_NAMED = frozenset(dis.hasname + dis.haslocal + dis.hasfree)


class Definition(NamedTuple):
    node: Function
    """Shared between callers, so not to be changed."""
    class_name: str | None
    """Of the innermost enclosing class, which mangles private names."""


received: dict[str, Definition] = {}
"""Those that came from another process with a pickled kernel, by `key_of`."""


def code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """The code object and all that are nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def _fingerprint(code: types.CodeType) -> list[object]:
    """What the code mentions, in order. The bytecode itself varies with how the rest of the file was compiled."""
    marks: list[object] = [code.co_varnames[: code.co_argcount], code.co_freevars]
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, types.CodeType):
            marks += _fingerprint(value)
        elif instruction.opcode in dis.hasconst or instruction.opname == "LOAD_SMALL_INT":
            marks.append(sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value))
        elif instruction.opcode in _NAMED:
            marks.append(value)
        elif instruction.opname.startswith(_OPERATORS):
            marks.append((instruction.opname, instruction.argrepr))
    return marks


def key_of(code: types.CodeType) -> str:
    """Without the file's name, which cloudpickle may drop."""
    return repr((code.co_name, code.co_firstlineno, _fingerprint(code), [each.co_code for each in code_objects(code)]))


def _was_instrumented(code: types.CodeType) -> bool:
    """Import hooks such as pytest's add names that no source can spell."""
    return any(name.startswith("@") for inner in code_objects(code) for name in inner.co_names)


class _File:
    def __init__(self, text: str, name: str) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The user saw them when the file was first compiled.
            tree = ast.parse(text, name)
            module = compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        self.codes = collections.defaultdict(list)
        for code in code_objects(module):
            self.codes[code.co_name, code.co_firstlineno].append(code)
        self.definitions = collections.defaultdict(list)
        pending: list[tuple[ast.AST, str | None]] = [(tree, None)]
        while pending:
            node, class_name = pending.pop()
            if isinstance(node, ast.FunctionDef):
                first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
                self.definitions[node.name, first].append(Definition(node, class_name))
            elif isinstance(node, ast.Lambda):
                self.definitions["<lambda>", node.lineno].append(Definition(node, class_name))
            inner = node.name if isinstance(node, ast.ClassDef) else class_name
            pending += [(child, inner) for child in ast.iter_child_nodes(node)]


@functools.lru_cache(maxsize=16)
def _parse(text: str, name: str) -> _File | None:
    try:
        return _File(text, name)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _texts(function: types.FunctionType) -> Iterator[str]:
    name = function.__code__.co_filename
    yield "".join(linecache.getlines(name, function.__globals__))
    linecache.checkcache(name)  # The module may have been edited and loaded again.
    yield "".join(linecache.getlines(name, function.__globals__))
    if name == "<string>" and "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]


def _matching_lambda(code: types.CodeType, definitions: list[Definition]) -> Definition | None:
    """Tells apart lambdas that share a line."""
    for definition in definitions:
        factory = ast.parse(f"lambda {', '.join(code.co_freevars)}: 0", mode="eval")
        assert isinstance(factory.body, ast.Lambda)
        factory.body.body = definition.node  # type: ignore[assignment]
        candidates = code_objects(compile(factory, code.co_filename, "eval", dont_inherit=True))
        if _fingerprint(list(candidates)[2]) == _fingerprint(code):
            return definition
    return None


def find_definition(function: types.FunctionType) -> Definition | None:
    """None if there is no source, or if it has changed since the function was compiled."""
    code = function.__code__
    if received and (definition := received.get(key_of(code))):
        return definition
    key = (code.co_name, code.co_firstlineno)
    for text in _texts(function):
        file = _parse(text, code.co_filename)
        if file is None or not (definitions := file.definitions.get(key)):
            continue
        if len(definitions) > 1:
            return _matching_lambda(code, definitions)
        if _was_instrumented(code) or _fingerprint(code) in map(_fingerprint, file.codes[key]):
            return definitions[0]
    return None
