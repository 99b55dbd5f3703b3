"""Reads a checkpoint's JSON files by transformers' rules, but says where one is wrong, and why."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path
from typing import Any

from ._errors import ModelError

Field = tuple[str, ...]
"""The keys that lead to a value, from the outermost object."""

_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*")(\s*:)?|[{}]')
_ENCODINGS = {"utf-8-sig": "UTF-8 with a byte order mark (BOM)", "utf-16": "UTF-16", "utf-32": "UTF-32"}
# By the text at which the parser stopped.
_CAUSES = {
    r"//|/\*|#": "JSON has no comments",
    "['\u2018\u2019\u201c\u201d]": 'JSON takes only straight double quotes (")',
    r"True|False|None": "JSON spells these true, false and null",
    r"version https://git-lfs": "the file is a pointer of Git LFS. Run git lfs pull",
}


def _shortened(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[:most] + "..."


def _decode(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(f"'{path}' cannot be read: {error.strerror}") from None
    advice = "Save it as UTF-8 with no BOM"
    if (encoding := json.detect_encoding(data)) != "utf-8":
        name = _ENCODINGS.get(encoding, encoding.upper())
        raise ModelError(f"'{path}' is in {name}, which transformers cannot read. {advice}")
    data = re.sub(b"\r\n?", b"\n", data)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ModelError(f"'{path}', line {line}: the byte {data[error.start]:#x} is not UTF-8. {advice}") from None


def _syntax_error(text: str, error: json.JSONDecodeError) -> str:
    before, rest = text[: error.pos].rstrip(), text[error.pos :]
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    if not rest.strip():
        if not before:
            return "it is empty"
        error, cause = json.JSONDecodeError("", text, len(before)), f"the file ends too early ({cause})"
    elif before.endswith(",") and rest[0] in "}]":
        error, cause = json.JSONDecodeError("", text, len(before) - 1), "JSON allows no trailing comma"
    else:
        if "',' delimiter" in cause and (line_before := before.count("\n") + 1) < error.lineno:
            cause = f"a comma is missing after line {line_before}"
        cause = next((known for start, known in _CAUSES.items() if re.match(start, rest)), cause)
    line = text.split("\n", error.lineno)[error.lineno - 1]
    shown = _shortened(line[max(error.colno - 40, 0) :].strip())
    return f"line {error.lineno}, column {error.colno}: {cause}, in {shown!r}"


class JsonFile:
    """A file that holds an object, whose members are `settings`."""

    def __init__(self, path: Path) -> None:
        self.path, self._text = path, _decode(path)
        try:
            self.settings: dict[str, Any] = json.loads(self._text)
        except json.JSONDecodeError as error:
            raise ModelError(f"'{path}' is not a JSON object: {_syntax_error(self._text, error)}") from None
        if not isinstance(self.settings, dict):
            line = self._text.count("\n", 0, len(self._text) - len(self._text.lstrip())) + 1
            shown = _shortened(json.dumps(self.settings))
            raise ModelError(f"'{path}' is not a JSON object: line {line} starts {shown}, which is not in braces")

    @functools.cached_property
    def lines(self) -> dict[Field, int]:
        """The line of each field, in the file's order. Objects inside lists are not entered."""
        lines: dict[Field, int] = {}
        keys: list[str] = []
        line, counted = 1, 0
        for token in _TOKEN.finditer(self._text):
            if token[0] == "{":
                keys.append("")
            elif token[0] == "}":
                keys.pop()
            elif token[2]:
                line, counted = line + self._text.count("\n", counted, token.start()), token.start()
                keys[-1] = json.loads(token[1])
                lines[tuple(keys)] = line
        return {field: line for field, line in lines.items() if field[-1] in self._object_at(field[:-1])}

    def _object_at(self, field: Field) -> dict[str, Any]:
        found = self.settings
        for key in field:
            found = found[key] if isinstance(found.get(key), dict) else {}
        return found

    def value_of(self, field: Field) -> Any:
        return self._object_at(field[:-1])[field[-1]]

    def quote(self, *fields: Field) -> str:
        """The file's name, then the line and the value of each field."""
        values = (_shortened(json.dumps(self.value_of(field), ensure_ascii=False)) for field in fields)
        places = [f'line {self.lines[field]} ("{".".join(field)}": {value})' for field, value in zip(fields, values)]
        return f"'{self.path}'" + (", " + " and ".join(places) if places else "")

    def error(self, cause: str, *fields: Field) -> ModelError:
        return ModelError(f"{self.quote(*fields)}: {cause}")
