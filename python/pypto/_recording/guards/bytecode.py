"""What a code object reads, as far as its instructions show."""

from __future__ import annotations

import dis
import enum
import functools
import types
from collections.abc import Iterator
from typing import NamedTuple

from pypto._recording.rewriting.source import code_objects

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_PADDING = ("EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL")


class Step(NamedTuple):
    is_attribute: bool
    key: object


class End(enum.Enum):
    """What becomes of the value that a path leads to."""

    USED = enum.auto()
    CALLED_BARE = enum.auto()
    """It is called with no arguments."""
    STORED_TO = enum.auto()
    """One of its attributes is set."""


class Path(NamedTuple):
    """A variable, and the attributes and constant subscripts that follow it directly, as in `config.sizes[0]`."""

    name: str
    is_global: bool
    is_local: bool
    steps: tuple[Step, ...]
    line: int
    end: End
    is_count: bool
    """Whether this is the read in `name += 1`."""


class Import(NamedTuple):
    module: str
    level: int
    attribute: str | None
    variable: str


class Summary(NamedTuple):
    paths: tuple[Path, ...]
    imports: tuple[Import, ...]


def _steps(following: list[dis.Instruction], at: int) -> tuple[tuple[Step, ...], End]:
    steps = []
    while True:
        first, second = following[at], following[min(at + 1, len(following) - 1)]
        if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            steps.append(Step(True, first.argval))
            at += 1
        elif first.opname in _CONSTANTS and (second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"):
            steps.append(Step(False, first.argval))
            at += 2
        elif first.opname in ("CALL", "CALL_FUNCTION", "CALL_METHOD") and first.arg == 0:
            return tuple(steps), End.CALLED_BARE
        else:
            return tuple(steps), End.STORED_TO if first.opname == "STORE_ATTR" else End.USED


def _is_count(name: str, following: list[dis.Instruction]) -> bool:
    if len(following) < 3 or following[0].opname not in _CONSTANTS:
        return False
    _, operation, store = following
    is_sum = operation.opname in ("INPLACE_ADD", "BINARY_ADD") or operation.argrepr in ("+=", "+")
    return is_sum and store.opname in ("STORE_GLOBAL", "STORE_DEREF") and store.argval == name


def _paths(code: types.CodeType, instructions: list[dis.Instruction], *, is_nested: bool) -> Iterator[Path]:
    lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
    for at, instruction in enumerate(instructions):
        opname, line = instruction.opname, lines.get(instruction.offset) or code.co_firstlineno
        is_local = "LOAD_FAST" in opname and opname != "LOAD_FAST_AND_CLEAR" and not is_nested
        if not is_local and opname not in (*_GLOBAL_LOADS, *_CELL_LOADS):
            continue
        # Python 3.13 joins two loads, or a store and a load, into one instruction.
        *earlier, name = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
        if earlier and opname.startswith("LOAD"):
            yield Path(earlier[0], False, True, (), line, End.USED, False)
        steps, end = _steps(instructions, at + 1)
        is_count = _is_count(name, instructions[at + 1 : at + 4])
        yield Path(name, opname in _GLOBAL_LOADS, is_local, steps, line, end, is_count)


def _imports(instructions: list[dis.Instruction]) -> Iterator[Import]:
    module, level, is_from = "", 0, False
    for at, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            module, level = instruction.argval, instructions[at - 2].argval
            is_from = instructions[at - 1].argval is not None
        if instruction.opname in ("IMPORT_NAME", "IMPORT_FROM") and "STORE" in instructions[at + 1].opname:
            stored = instructions[at + 1].argval
            variable = stored[0] if isinstance(stored, tuple) else stored
            if instruction.opname == "IMPORT_NAME":
                yield Import(module.partition(".")[0], level, None, variable)
            else:
                yield Import(module, level, instruction.argval if is_from else None, variable)


@functools.lru_cache(maxsize=1024)
def _summary(code: types.CodeType, _identity: int) -> Summary:
    paths: list[Path] = []
    imports: list[Import] = []
    for inner in code_objects(code):
        instructions = [each for each in dis.get_instructions(inner) if each.opname not in _PADDING]
        paths += _paths(inner, instructions, is_nested=inner is not code)
        imports += _imports(instructions)
    return Summary(tuple(dict.fromkeys(paths)), tuple(imports))


def summary(code: types.CodeType) -> Summary:
    """With the code that is nested in it."""
    return _summary(code, id(code))
