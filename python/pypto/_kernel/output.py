"""The folder that the debug modes write to."""

from __future__ import annotations

import re
from pathlib import Path

from tilewright import KernelValueError
from tilewright._caller import fail
from tilewright._toolkit import runs


def file_name(text: str) -> str:
    """The user's text as one part of a path."""
    return re.sub(r"[^\w.=+-]|^\.|^$", "_", text, flags=re.ASCII)[:200]


def new_folder(name: str) -> Path:
    """A folder that nothing else in this run has written to."""
    number = 0
    while True:
        folder = runs.current() / f"{file_name(name)}_{number}"
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            if not folder.exists():
                folder.mkdir()
                return folder
        except OSError as error:
            if not folder.exists():
                _refuse(folder, error)
        number += 1


def write(path: Path, contents: str | bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode(errors="replace") if isinstance(contents, str) else contents)
    except OSError as error:
        _refuse(path, error)


def _refuse(path: Path, error: OSError) -> None:
    fail(KernelValueError, f"cannot write {path}: {error.strerror}. Set TILE_FWK_OUTPUT_DIR to a writable folder")
