"""Replaces the files of an export, all or none."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tilewright import KernelValueError
from tilewright._caller import fail


def _is_replaceable(path: Path) -> bool:
    """Every file of an export names its maker."""
    contents = path.read_bytes().lower().replace(b"\0", b"")
    return not contents or b"tilewright" in contents


def _swap_in(staging: Path, folder: Path, names: list[str]) -> None:
    replaced = []
    try:
        for name in names:
            if (folder / name).exists():
                shutil.copy2(folder / name, staging / f"{name}.old")
            os.replace(staging / name, folder / name)
            replaced.append(name)
    except BaseException:
        for name in replaced:
            with contextlib.suppress(OSError):
                previous = staging / f"{name}.old"
                previous.rename(folder / name) if previous.exists() else (folder / name).unlink()
        raise


def replace_all(folder: Path, files: Mapping[str, str | bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in files:
            if (folder / name).exists() and not _is_replaceable(folder / name):
                fail(KernelValueError, f"{folder / name} is not from an earlier export. Move it, or use another folder")
        with tempfile.TemporaryDirectory(prefix=".export", dir=folder) as staging:
            for name, contents in files.items():
                Path(staging, name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
            _swap_in(Path(staging), folder, list(files))
    except OSError as error:
        fail(KernelValueError, f"cannot export to {folder}: {error.strerror}")
