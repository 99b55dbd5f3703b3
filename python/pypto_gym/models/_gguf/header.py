"""Reads and checks what comes before the tensors' data in one file."""

from __future__ import annotations

import functools
import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._errors import ModelError
from .._requirements import import_gguf
from . import MAGIC

gguf = import_gguf()

_ARRAY, _STRING = gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.STRING
_LENGTH = struct.Struct("<Q")
_VERSIONS = (2, 3)
_MOST_DIMS = 4
_TYPE_NAMES = {kind.value: kind.name for kind in gguf.GGMLQuantizationType}


class Stored(NamedTuple):
    """Where a tensor lies. Its shape is in PyTorch's order, and `kind` is GGUF's name for its type."""

    name: str
    kind: str
    shape: tuple[int, ...]
    path: Path
    offset: int
    nbytes: int


class Array(NamedTuple):
    """Where a field that is a list lies. A vocabulary is large, so it is read only when it is needed."""

    dtype: Any
    length: int
    path: Path
    offset: int
    bounds: np.ndarray | None = None
    """For strings, which have no dtype: where each one's length lies after `offset`, and where the last one ends."""

    def numbers(self) -> np.ndarray:
        return np.fromfile(self.path, self.dtype, self.length, offset=self.offset)

    def string(self, index: int) -> str:
        assert self.bounds is not None
        start, end = int(self.bounds[index]) + _LENGTH.size, int(self.bounds[index + 1])
        return np.fromfile(self.path, np.uint8, end - start, offset=self.offset + start).tobytes().decode()

    def strings(self) -> list[str]:
        """Each length is replaced by a byte that UTF-8 never has, so that one call decodes them all."""
        assert self.bounds is not None
        data, starts = np.fromfile(self.path, np.uint8, self.bounds[-1], offset=self.offset), self.bounds[:-1]
        is_kept = np.ones(len(data), bool)
        for byte in range(1, _LENGTH.size):
            is_kept[starts + byte] = False
        data[starts] = 0
        data[is_kept].tobytes().decode()  # Raises if a string is not UTF-8.
        data[starts] = 0xFF
        return data[is_kept].tobytes().decode(errors="surrogateescape").split("\udcff")[1:]


class Header(NamedTuple):
    fields: dict[str, Any]
    tensors: list[Stored]


def damaged(path: Path, cause: str) -> ModelError:
    return ModelError(f"'{path}' is truncated or damaged: {cause}. Fetch it again")


class _Reader(gguf.GGUFReader):  # type: ignore[name-defined,misc]
    """The package's reader takes seconds for a vocabulary, reads past the end, and names no tensor in its errors."""

    def __init__(self, path: Path) -> None:
        self._path, self._arrays = path, dict[int, Array]()
        super().__init__(path)

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: str | None = None) -> np.ndarray:
        if int(offset) + int(count) * np.dtype(dtype).itemsize > len(self.data):
            raise EOFError
        return np.frombuffer(self.data.base, dtype, int(count), int(offset))

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != _ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        heading = self._get(orig_offs, np.uint8, 12)
        kind, length = struct.unpack("<IQ", heading.tobytes())
        start = orig_offs + len(heading)
        if kind == _STRING:
            bounds = self._bounds_of_strings(start, length)
            array, nbytes = Array(None, length, self._path, start, bounds), int(bounds[-1])
        else:
            array = Array(self.gguf_scalar_to_np[kind], length, self._path, start)
            nbytes = length * np.dtype(array.dtype).itemsize
        self._arrays[id(heading)] = array
        return len(heading) + nbytes, [heading, self._get(start, np.uint8, nbytes)], [0], [_ARRAY]

    def _bounds_of_strings(self, start: int, count: int) -> np.ndarray:
        self._get(start, np.uint64, count)
        data, length_at, end = memoryview(self.data.base)[start:], _LENGTH.unpack_from, 0
        ends = [end := end + 8 + length_at(data, end)[0] for _ in range(count)]
        return np.array([0, *ends], np.int64)

    def _build_tensors(self, start_offs: int, fields: list[Any]) -> None:
        self.tensors, start = [], int(start_offs)
        end = start
        for field in fields:
            tensor = self._stored(field, start)
            if tensor.offset != end + -end % int(self.alignment):
                raise damaged(self._path, f"the tensor {tensor.name!r} does not begin where the one before it ends")
            end = tensor.offset + tensor.nbytes
            self.tensors.append(tensor)
        if cut := next((each for each in self.tensors if each.offset + each.nbytes > len(self.data)), None):
            raise damaged(self._path, f"it has {len(self.data):,} of {end:,} bytes, which cuts off {cut.name!r}")

    def _stored(self, field: Any, start: int) -> Stored:
        dims, (kind,), (offset,) = (part.tolist() for part in field.parts[3:])
        if kind not in _TYPE_NAMES:
            raise ModelError(f"'{self._path}' holds the tensor {field.name!r} in the unknown type {kind}")
        block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        if not 0 < len(dims) <= _MOST_DIMS or 0 in dims or dims[0] % block:
            shape = dims[:_MOST_DIMS][::-1]
            raise damaged(self._path, f"the {_TYPE_NAMES[kind]} tensor {field.name!r} cannot have the shape {shape}")
        nbytes = math.prod(dims) // block * block_bytes
        return Stored(field.name, _TYPE_NAMES[kind], tuple(dims[::-1]), self._path, start + offset, nbytes)

    def value_of(self, field: Any) -> Any:
        return self._arrays[id(field.parts[-2])] if field.types == [_ARRAY] else field.contents()


def _check_start(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"'{path}' is only a pointer of Git LFS. Fetch the file itself with `git lfs pull`")
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise ModelError(f"'{path}' is damaged, or is no GGUF file: it begins with {start[:16]!r}")
    if len(start) < 8:
        raise damaged(path, f"it has only {len(start)} bytes")
    if int.from_bytes(start[4:8], "big") in _VERSIONS:
        raise ModelError(f"'{path}' is big-endian, and only little-endian GGUF files are read")
    if (version := int.from_bytes(start[4:8], "little")) not in _VERSIONS:
        raise ModelError(f"'{path}' has version {version} of GGUF, and only versions 2 and 3 are read")


@functools.lru_cache(maxsize=8)
def _read(path: Path, *stamp: int) -> Header:
    _check_start(path)
    try:
        reader = _Reader(path)
        return Header({name: reader.value_of(field) for name, field in reader.fields.items()}, reader.tensors)
    except ModelError:
        raise
    except (EOFError, struct.error, OverflowError):
        raise damaged(path, f"its header goes on past its end, at {path.stat().st_size:,} bytes") from None
    except (ValueError, KeyError) as error:
        raise damaged(path, "its header cannot be read") from error


def read_header(path: Path) -> Header:
    """A command asks for the config, the tokenizer and the weights, so it is kept until the file changes."""
    status = path.stat()
    return _read(path, status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
