"""Finds the field of a checkpoint's JSON file that is to blame for an error, which transformers seldom says."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any

from ._json_files import Field, JsonFile

Maker = Callable[[dict[str, Any]], object]
"""Makes something of a file's settings, or raises."""


def cause_of(error: BaseException) -> str:
    """In one line. A line that ends in a colon only introduces the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    while len(lines) > 1 and lines[0].endswith(":"):
        del lines[0]
    first, *others = lines
    if isinstance(error, KeyError):
        return first.strip('"') if len(first.split()) > 3 else f"{first} is missing, or is not a known name"
    first = re.sub(r"^\w+Error: |\. Errors: .*", "", first)
    # Without the start of a sentence that runs on to the next line.
    return first.rpartition(". ")[0] or first if others and not first.endswith(".") else first


def _without(settings: dict[str, Any], field: Field) -> dict[str, Any]:
    kept = inner = copy.deepcopy(settings)
    for key in field[:-1]:
        inner = inner[key]
    del inner[field[-1]]
    return kept


def _failure(build: Maker, settings: dict[str, Any]) -> str | None:
    try:
        build(settings)
    except Exception as error:
        return cause_of(error)
    return None


def _innermost(fields: Sequence[Field]) -> list[Field]:
    return [field for field in fields if not any(other[: len(field)] == field != other for other in fields)]


def require_usable(file: JsonFile, build: Maker) -> None:
    """If `build` fails, blames the fields that make a difference when they are left to their defaults.

    If none does, the fault is not the file's.
    """
    cause = _failure(build, copy.deepcopy(file.settings))
    if cause is None:
        return
    words = set(re.findall(r"\w+", cause))
    outcomes = {field: _failure(build, _without(file.settings, field)) for field in file.lines}
    involved = [field for field, outcome in outcomes.items() if outcome != cause]
    named = [field for field in involved if field[-1] in words]
    curing = [field for field in involved if outcomes[field] is None]
    if involved:
        raise file.error(cause, *_innermost(named or curing or involved))


def origin_of_sizes(file: JsonFile, config: Any, is_suspect: Callable[[str, int], bool]) -> str:
    """A sentence on where the config's whole numbers come from, for those that a checkpoint's weights contradict."""
    values = {field: file.value_of(field) for field in file.lines}
    given = [field for field, value in values.items() if type(value) is int and is_suspect(field[-1], value)]
    known = {field[-1] for field in values}
    defaults = [
        f'no "{name}", whose default is {value}'
        for name, value in config.get_text_config().to_dict().items()
        if type(value) is int and name not in known and is_suspect(name, value)
    ]
    if defaults:
        return f". {file.quote()} has {' and '.join(defaults)}"
    return f". See {file.quote(*given)}" if given else ""
