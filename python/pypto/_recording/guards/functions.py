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
from pypto._recording.guards.ledger import Ledger, guard_on
from pypto._recording.interface import ABSENT
from pypto._recording.objects.places import cells_of
from pypto._recording.rewriting.source import code_objects
from tilewright._core import GuardKind


@contextlib.contextmanager
def blaming(ledger: Ledger, file: str, line: int) -> Iterator[None]:
    before, ledger.line = ledger.line, (file, line)
    try:
        yield
    finally:
        ledger.line = before


def note_rewritten(ledger: Ledger, code: types.CodeType) -> None:
    """The functions that this code defines report their own reads, and their closures are the body's."""
    if ledger.is_first("rewritten", code):
        ledger.done.update({("rewritten", id(inner)): inner for inner in code_objects(code)})


def is_rewritten(ledger: Ledger, function: types.FunctionType) -> bool:
    return ("rewritten", id(function.__code__)) in ledger.done


def read_global(ledger: Ledger, namespace: dict[str, Any], name: str) -> Any:
    value = ledger.note_entry(namespace, name)
    return ledger.note_entry(vars(builtins), name) if value is ABSENT else value


def read_import(ledger: Ledger, namespace: dict[str, Any], imported: bytecode.Import) -> Any:
    """A module that the body has yet to import breaks its guard, so the next call sees what it holds."""
    try:
        name = importlib.util.resolve_name("." * imported.level + imported.module, namespace.get("__package__"))
    except ImportError:
        return ABSENT
    module = ledger.note_entry(sys.modules, name)
    if module is ABSENT or imported.attribute is None:
        return module
    value = getattr(module, imported.attribute, ABSENT)
    ledger.note(GuardKind.Attribute, module, imported.attribute, value)
    return value


def _contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _read_variable(ledger: Ledger, namespace: dict[str, Any], cell: types.CellType | None, path: bytecode.Path) -> None:
    if path.is_global and path.is_count:
        guard = guard_on(GuardKind.Entry, namespace, path.name, namespace.get(path.name, ABSENT))
        ledger.note_update(namespace, path.name, guard)
    elif path.is_global:
        read_global(ledger, namespace, path.name)
    elif cell is not None and path.is_count:
        ledger.note_update(cell, None, guard_on(GuardKind.Cell, cell, None, _contents_of(cell)))
    elif cell is not None:
        ledger.note(GuardKind.Cell, cell, None, _contents_of(cell))


def enter(ledger: Ledger, function: types.FunctionType) -> None:
    """Call it before the function runs."""
    if is_rewritten(ledger, function) or not ledger.is_first("entered", function):
        return
    code = function.__code__
    summary, cells = bytecode.summary(code), cells_of(function)
    ledger.mark((function.__globals__, function.__defaults__, *(function.__kwdefaults__ or {}).values()))
    with blaming(ledger, code.co_filename, code.co_firstlineno):
        ledger.note(GuardKind.Function, function)
        for imported in summary.imports:
            read_import(ledger, function.__globals__, imported)
        for path in {(path.name, path.is_global, path.is_count): path for path in reversed(summary.paths)}.values():
            ledger.line = (code.co_filename, path.line)
            _read_variable(ledger, function.__globals__, cells.get(path.name), path)
