"""The project that an Ascend kernel is saved as. The files beside this one are its templates."""

from __future__ import annotations

import ctypes
import json
import re
import shutil
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from tilewright import KernelValueError, _core
from tilewright._caller import fail

_MANIFEST = "tilewright.json"
_FORMAT, _VERSION = "tilewright-ascend-project", 1
_ALIGNMENT = 64


class _Place(NamedTuple):
    dtype: str
    shape: list[int]
    strides: list[int]
    address: int
    begin: int
    end: int


def _merged_ranges(places: list[_Place]) -> list[list[int]]:
    """The ranges of memory that hold the arguments. Those that overlap lie in one, so that they still do in a copy."""
    merged: list[list[int]] = []
    for begin, end in sorted((place.begin, place.end) for place in places if place.begin < place.end):
        if merged and begin < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([begin, end])
    return merged


def _golden(call: _core.Call, places: list[_Place]) -> tuple[bytes, bytes, list[int]]:
    """All the arguments' memory as one image, before and after the call, and where each argument starts in it."""
    given = len(call.notes.arguments)
    for result in places[given:]:
        ctypes.memset(result.begin, 0, result.end - result.begin)
    ranges, starts, size = _merged_ranges(places), [], 0
    for begin, end in ranges:
        starts.append(size + begin % _ALIGNMENT)
        size = -(-(starts[-1] + end - begin) // _ALIGNMENT) * _ALIGNMENT

    def image() -> bytes:
        memory = bytearray(size)
        for start, (begin, end) in zip(starts, ranges):
            memory[start : start + end - begin] = ctypes.string_at(begin, end - begin)
        return bytes(memory)

    def offset(place: _Place) -> int:
        inside = (start - begin for start, (begin, end) in zip(starts, ranges) if begin <= place.begin < end)
        return next(inside, -place.address) + place.address

    before = image()
    call.run()
    return before, image(), [offset(place) for place in places]


def _is_on_host(call: _core.Call, slot: int, place: _Place) -> bool:
    is_number = slot < len(call.notes.arguments) and slot not in call.notes.tensors
    return is_number or (place.dtype == "f64" and not place.shape and slot not in call.outputs)


def _schema(call: _core.Call, places: list[_Place]) -> str:
    parameters = []
    for slot, name in enumerate(call.notes.arguments):
        kind = f"Tensor(w{slot}!)" if slot in call.outputs else "Tensor"
        if _is_on_host(call, slot, places[slot]):
            kind = "float" if places[slot].dtype == "f64" else "int"
        parameters.append(f"{kind} {name if re.fullmatch('[A-Za-z_][A-Za-z0-9_]*', name) else f'argument{slot}'}")
    results = ["Tensor"] * (len(places) - len(parameters))
    return f"({', '.join(parameters)}) -> {results[0] if len(results) == 1 else '(' + ', '.join(results) + ')'}"


def files(kernel: _core.AscendExecutable, example: _core.Call) -> dict[str, str | bytes]:
    """By their paths in the project."""
    call = example.copy()
    places = [_Place(*place) for place in call.places()]
    before, after, offsets = _golden(call, places)

    def row(slot: int, place: _Place) -> str:
        role = "kOnHost" if _is_on_host(call, slot, place) else "kWritten" if slot in call.outputs else "kRead"
        shape, strides = (", ".join(map(str, values)) for values in (place.shape, place.strides))
        return f'    {{{role}, "{place.dtype}", {len(place.shape)}, {offsets[slot]}, {{{shape}}}, {{{strides}}}}},'

    fields: dict[str, Any] = {
        "NAME": kernel.identifier,
        "CHIP": kernel.chip,
        "CUBE_CORES": kernel.cube_cores,
        **{name: " ".join(words) for name, words in kernel.build_lists.items()},
        "PARAMETERS": "\n".join(row(*each) for each in enumerate(places)),
        "COUNT": len(places),
        "GIVEN": len(call.notes.arguments),
        "SCHEMA": _schema(call, places),
    }
    made: dict[str, str | bytes] = {
        template.name.removesuffix(".in"): re.sub(r"@(\w+)@", lambda field: str(fields[field[1]]), template.read_text())
        for template in resources.files(__name__).iterdir()
        if template.name.endswith(".in")
    }
    made |= {"kernel.cpp": kernel.source, "launch.cpp": kernel.launcher, "launch.h": kernel.header}
    made |= {"golden/before.bin": before, "golden/after.bin": after}
    for path, text in _core.embedded_files():
        if path.startswith(("tilelib/ascend", "tilelib/abi.h", "tilelib/exact_formats.h", "src/simulator/")):
            made["tilewright/" + path.partition("/")[2]] = text
    manifest = {"format": _FORMAT, "version": _VERSION, "kernel": kernel.identifier, "target": kernel.chip}
    return made | {_MANIFEST: json.dumps(manifest, indent=2) + "\n"}


def write(folder: Path, contents: dict[str, str | bytes]) -> Path:
    """Replaces the files of an earlier project, once all the new ones are written, and leaves any others."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        taken = [path for path in contents if (folder / path).exists()]
        if taken and _MANIFEST not in taken:
            fail(KernelValueError, f"{folder} is no saved kernel, and has its own {taken[0]}. Give an empty folder")
        staging = Path(tempfile.mkdtemp(dir=folder))
        try:
            for path, data in contents.items():
                for root in (staging, folder):
                    (root / path).parent.mkdir(parents=True, exist_ok=True)
                (staging / path).write_bytes(data.encode() if isinstance(data, str) else data)
            for path in contents:
                (staging / path).replace(folder / path)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        fail(KernelValueError, f"cannot save the kernel in {folder}: {error.strerror}")
    return folder
