"""Guards what a function brings with it: its code, defaults, globals, closure and imports."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import sys
import types
from collections.abc import Iterator
from typing import Any

from pypto._recording.guards import bytecode
from pypto._recording.guards.guard_set import GuardSet, guard_on
from pypto._recording.interface import ABSENT
from pypto._recording.objects.places import cells_of
from pypto._recording.rewriting.source import code_objects
from tilewright._core import GuardKind


@contextlib.contextmanager
def blaming(guards: GuardSet, file: str, line: int) -> Iterator[None]:
    before, guards.line = guards.line, (file, line)
    try:
        yield
    finally:
        guards.line = before


def note_rewritten(guards: GuardSet, code: types.CodeType) -> None:
    """The functions that this code defines report their own reads, and their closures are the body's."""
    if guards.is_first("rewritten", code):
        guards.done.update({("rewritten", id(inner)): inner for inner in code_objects(code)})


def is_rewritten(guards: GuardSet, function: types.FunctionType) -> bool:
    return ("rewritten", id(function.__code__)) in guards.done


def read_global(guards: GuardSet, namespace: dict[str, Any], name: str) -> Any:
    value = guards.note_entry(namespace, name)
    return guards.note_entry(vars(builtins), name) if value is ABSENT else value


def read_import(guards: GuardSet, namespace: dict[str, Any], imported: bytecode.Import) -> Any:
    """A module that the body has yet to import breaks its guard, so the next call sees what it holds."""
    try:
        name = importlib.util.resolve_name("." * imported.level + imported.module, namespace.get("__package__"))
    except ImportError:
        return ABSENT
    module = guards.note_entry(sys.modules, name)
    if module is ABSENT or imported.attribute is None:
        return module
    value = getattr(module, imported.attribute, ABSENT)
    guards.note(GuardKind.Attribute, module, imported.attribute, value)
    return value


def _contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _read_variable(
    guards: GuardSet, namespace: dict[str, Any], cell: types.CellType | None, path: bytecode.Path
) -> None:
    if path.is_global and path.is_count:
        guard = guard_on(GuardKind.Entry, namespace, path.name, namespace.get(path.name, ABSENT))
        guards.note_update(namespace, path.name, guard)
    elif path.is_global:
        read_global(guards, namespace, path.name)
    elif cell is not None and path.is_count:
        guards.note_update(cell, None, guard_on(GuardKind.Cell, cell, None, _contents_of(cell)))
    elif cell is not None:
        guards.note(GuardKind.Cell, cell, None, _contents_of(cell))


def enter(guards: GuardSet, function: types.FunctionType) -> None:
    """Call it before the function runs."""
    if is_rewritten(guards, function) or not guards.is_first("entered", function):
        return
    code = function.__code__
    summary, cells = bytecode.summary(code), cells_of(function)
    guards.mark((function.__globals__, function.__defaults__, *(function.__kwdefaults__ or {}).values()))
    with blaming(guards, code.co_filename, code.co_firstlineno):
        guards.note(GuardKind.Function, function)
        for imported in summary.imports:
            read_import(guards, function.__globals__, imported)
        for path in {(path.name, path.is_global, path.is_count): path for path in reversed(summary.paths)}.values():
            guards.line = (code.co_filename, path.line)
            _read_variable(guards, function.__globals__, cells.get(path.name), path)
