"""A model's fields and tensors, which may be split over several files."""

from __future__ import annotations

import contextlib
import importlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._diagnosis import cause_of
from .._errors import ModelError
from .header import Array, Stored, damaged, read_header

_REQUIRED: Any = object()
_PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_HUB_FILE = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/(.+)")
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "a string", Array: "a list"}


def _fetch(source: str, may_be_on_hub: bool) -> Path:
    if os.path.isfile(source):
        return Path(source)
    names = _HUB_FILE.fullmatch(source)
    if not may_be_on_hub or not names or os.path.isdir(names[1]):
        raise ModelError(f"there is no file '{source}'")
    try:
        return Path(importlib.import_module("huggingface_hub").hf_hub_download(*names.groups()))
    except Exception as error:
        raise ModelError(f"there is no file '{source}', and the hub did not give it: {cause_of(error)}") from error


def _paths(source: str | os.PathLike[str]) -> list[Path]:
    """Any part's name stands for all the parts. That is llama.cpp's way of naming them."""
    text = os.path.expanduser(source)
    names = [text]
    if (part := _PART.search(text)) and int(part[1]):
        names = [_PART.sub(f"-{number + 1:05}-of-{part[1]}", text) for number in range(int(part[1]))]
    return [_fetch(name, isinstance(source, str)) for name in names]


class GgufFile:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        paths = _paths(source)
        self.path = paths[0]
        with self.explained("header"):
            headers = [read_header(path) for path in paths]
        self.fields = headers[0].fields
        self.tensors: dict[str, Stored] = {}
        for number, (path, header) in enumerate(zip(paths, headers)):
            place = header.fields.get("split.no", 0), header.fields.get("split.count") or 1
            if place != (number, len(paths)):
                raise ModelError(
                    f"'{path}' is a part of a split model, and its name does not say which. "
                    "The parts must have the names that they were given, such as model-00001-of-00003.gguf"
                )
            for tensor in header.tensors:
                if self.tensors.setdefault(tensor.name, tensor) is not tensor:
                    raise damaged(path, f"there are two tensors named {tensor.name!r}")
        self.architecture: str = self.get("general.architecture", str)

    def get(self, key: str, kind: type, default: Any = _REQUIRED) -> Any:
        if key not in self.fields:
            if default is _REQUIRED:
                raise ModelError(f"'{self.path}' lacks the field {key}")
            return default
        value = self.fields[key]
        if kind is float and type(value) is int:
            return float(value)
        if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
            raise ModelError(f"the field {key} of '{self.path}' must be {_KINDS[kind]}")
        return value

    def setting(self, name: str, kind: type = int, default: Any = _REQUIRED) -> Any:
        """A field of the architecture. A number is positive, but 0 may stand for one that is not needed."""
        key = f"{self.architecture}.{name}"
        value = self.get(key, kind, default)
        if kind not in (int, float) or key not in self.fields or value > 0:
            return value
        if value < 0 or default is _REQUIRED:
            raise ModelError(f"the field {key} of '{self.path}' must be positive, but is {value}")
        return default

    def token_id(self, role: str, vocabulary_size: int) -> int | None:
        """Some converters write -1, as an unsigned number, for a role that no token has."""
        token = self.get(f"tokenizer.ggml.{role}_token_id", int, -1)
        return token if 0 <= token < vocabulary_size else None

    def tensor(self, name: str) -> Stored:
        if name not in self.tensors:
            raise ModelError(f"'{self.path}' lacks the tensor {name!r}")
        return self.tensors[name]

    @contextlib.contextmanager
    def explained(self, what: str) -> Iterator[None]:
        """The libraries that are given the file's values raise many kinds of exception, which name no file."""
        try:
            yield
        except (ModelError, MemoryError):
            raise
        except Exception as error:
            raise ModelError(f"the {what} of '{self.path}' could not be loaded: {cause_of(error)}") from error
