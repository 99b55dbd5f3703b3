"""Reads program.json and merged_swimlane.json, or says why it cannot."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from .._errors import KernelValueError
from . import runs

Document = dict[str, Any]

_PROGRAM, _SWIMLANE = "tilewright-program", "tilewright-swimlane"
_NEWEST_VERSION = {_PROGRAM: 1, _SWIMLANE: 1}


class Documents(NamedTuple):
    program: Document | None
    swimlane: Document | None


def read(path: Path) -> Document:
    try:
        document = _parse(path)
        _check(path, document)
    except RecursionError:
        _refuse(path, "is nested too deeply to be a program or a swimlane")
    return dict(document)


def read_run(folder: Path, chosen: Path | None = None) -> Documents:
    """The folder's two files. A chosen file takes the place of the one of its kind."""
    found: dict[str, Document] = {}
    if chosen:
        document = read(chosen)
        found[document["format"]] = document
    for kind, name in ((_PROGRAM, runs.PROGRAM), (_SWIMLANE, runs.SWIMLANE)):
        if kind not in found and (folder / name).exists() and folder / name != chosen:
            found[kind] = read(folder / name)
            if found[kind]["format"] != kind:
                _refuse(folder / name, f'is misnamed: its format is "{found[kind]["format"]}"')
    return Documents(found.get(_PROGRAM), found.get(_SWIMLANE))


def merge_programs(programs: Sequence[Document]) -> Document:
    kernels = {kernel["id"]: kernel for program in programs for kernel in program["kernels"]}
    return {**programs[0], "kernels": list(kernels.values())}


def _refuse(path: Path, reason: str) -> NoReturn:
    raise KernelValueError(f"{path} {reason}") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _parse(path: Path) -> Any:
    contents = path.read_bytes()
    try:
        return json.loads(contents, parse_float=_finite, parse_constant=_finite)
    except UnicodeDecodeError as error:
        if error.end == len(error.object) and "end of data" in error.reason:
            _refuse(path, "is truncated: it stops in the middle of a character")
        _refuse(path, "is not JSON: it is not Unicode text")
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            _refuse(path, "is empty")
        rest = error.doc[error.pos :].strip()
        stops_short = error.msg.startswith("Unterminated") or not set(rest) & set(",:]}")
        if stops_short and error.pos > 0 and error.msg != "Extra data":
            _refuse(path, f"is truncated: its JSON stops short, after {len(contents):,} bytes")
        _refuse(path, f"is not valid JSON: {error.msg}, at line {error.lineno}, column {error.colno}")
    except ValueError as error:
        _refuse(path, f"is not valid JSON: {error}")


def _check(path: Path, document: Any) -> None:
    from . import schema  # Every program imports this module, and few read a file.

    kind = document.get("format") if isinstance(document, dict) else None
    if kind not in (_PROGRAM, _SWIMLANE):
        if isinstance(document, dict) and "traceEvents" in document:
            _refuse(path, "is a trace that Tilewright did not write. Open it in Perfetto or chrome://tracing")
        _refuse(path, f'is JSON, but not Tilewright\'s: it has no "format" of "{_PROGRAM}" or "{_SWIMLANE}"')
    version, newest = document.get("version"), _NEWEST_VERSION[kind]
    if not isinstance(version, int) or version < 1:
        _refuse(path, "is damaged: its version should be a positive integer")
    if version > newest:
        _refuse(path, f"has format version {version}, and this Tilewright reads up to {newest}. Upgrade it")
    if fault := schema.fault_in(document, schema.Program if kind == _PROGRAM else schema.Swimlane):
        _refuse(path, f"is damaged: {fault}")
