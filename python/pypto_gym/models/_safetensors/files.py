"""A checkpoint's tensors. They are read and not mapped, so that they leave memory as soon as they have been used."""

from __future__ import annotations

import importlib
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch

from .._checkpoint_files import check_files
from .._errors import ModelError
from .._json_files import JsonFile
from .._requirements import import_transformers

_INDEX, _SINGLE = "model.safetensors.index.json", "model.safetensors"
FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
FP8 = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
_DTYPES = FLOATS | FP8 | {"I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8", "U8": "uint8", "BOOL": "bool"}
_DTYPES["F8_E8M0"] = "float8_e8m0fnu"


class Stored(NamedTuple):
    """A tensor in a file. `kind` is the format's name for its dtype."""

    name: str
    path: Path
    kind: str
    shape: tuple[int, ...]
    offset: int

    def error(self, cause: str) -> ModelError:
        return ModelError(f"'{self.path}': the tensor {self.name} {cause}")

    @property
    def dtype(self) -> torch.dtype:
        dtype = getattr(torch, _DTYPES.get(self.kind, ""), None)
        if dtype is None:
            raise self.error(f"has the type {self.kind}, which is not supported")
        return dtype

    def _offset_of(self, index: int) -> int:
        return self.offset + index * math.prod(self.shape[1:]) * self.dtype.itemsize

    def select(self, index: int) -> Stored:
        return self._replace(shape=self.shape[1:], offset=self._offset_of(index))

    def rows(self, rows: slice) -> Stored:
        return self._replace(shape=(rows.stop - rows.start, *self.shape[1:]), offset=self._offset_of(rows.start))

    def read(self) -> torch.Tensor:
        tensor = torch.empty(self.shape, dtype=self.dtype)
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if tensor.nbytes and file.readinto(tensor.view(-1).view(torch.uint8).numpy()) != tensor.nbytes:
                raise _truncated(self.path)
        return tensor


def _truncated(path: Path) -> ModelError:
    return ModelError(f"'{path}' is truncated or damaged. Fetch it again")


def check_file(path: Path) -> None:
    safetensors = importlib.import_module("safetensors")
    try:
        with safetensors.safe_open(path, "pt"):
            pass
    except (safetensors.SafetensorError, OSError) as error:
        raise _truncated(path) from error


def _fetch(source: str, name: str) -> Path | None:
    if Path(source).is_dir():
        return Path(source, name) if Path(source, name).is_file() else None
    quietly = dict.fromkeys(("_raise_exceptions_for_missing_entries", "_raise_exceptions_for_connection_errors"), False)
    found = import_transformers().utils.cached_file(source, name, **quietly)
    return found and Path(found)


def find_files(source: str, folder: Path) -> list[Path]:
    """There are none if the weights are in another format."""
    if single := _fetch(source, _SINGLE):
        return [single]
    index = _fetch(source, _INDEX)
    if index is None:
        others = list(folder.glob("*.safetensors"))  # AutoGPTQ names its one file after its settings.
        return others if len(others) == 1 and not any(folder.glob("pytorch_model*.bin")) else []
    check_files(index.parent, [_INDEX])
    paths = []
    for name in sorted({str(name) for name in JsonFile(index).settings["weight_map"].values()}):
        path = _fetch(source, name)
        if path is None:
            raise ModelError(f"'{index}' names the file '{name}', which is missing")
        paths.append(path)
    return paths


def list_tensors(paths: Iterable[Path]) -> dict[str, Stored]:
    """The library checks each header, but cannot read a part of a tensor without holding all of it."""
    tensors = {}
    for path in paths:
        check_file(path)
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
        header.pop("__metadata__", None)
        for name, entry in header.items():
            tensors[name] = Stored(name, path, entry["dtype"], tuple(entry["shape"]), start + entry["data_offsets"][0])
    return tensors
