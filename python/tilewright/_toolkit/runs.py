"""Where runs leave their files."""

from __future__ import annotations

import os
import time
from pathlib import Path

PROGRAM = "program.json"
SWIMLANE = "merged_swimlane.json"
PAGE = "toolkit.html"
SIMULATION = "CostModelSimulationOutput"  # A folder in a run's, where PyPTO's programs look for the swimlane.

# Set by `tilewright profile` to its own process id, a colon and the run's folder.
_PROFILING = "_TILEWRIGHT_PROFILING"

_names: dict[int, str] = {}  # By process, so that a forked child has its own.


def root() -> Path:
    return Path(os.environ.get("TILE_FWK_OUTPUT_DIR") or "output").expanduser().absolute()


def current() -> Path:
    """This process's folder, which may not exist yet."""
    process = os.getpid()
    if is_profiled():
        profiler, _, folder = os.environ[_PROFILING].partition(":")
        return Path(folder) if profiler == str(os.getppid()) else Path(folder) / f"process_{process}"
    return root() / _names.setdefault(process, f"output_{time.strftime('%Y%m%d_%H%M%S')}_{process}")


def is_profiled() -> bool:
    return bool(os.environ.get(_PROFILING))


def profiling_environment(folder: Path) -> dict[str, str]:
    """For a child that is to record all its kernels in `folder`. Its own children use folders inside that."""
    return {**os.environ, _PROFILING: f"{os.getpid()}:{folder}"}


def files_in(folder: Path) -> list[Path]:
    return [folder / name for name in (PROGRAM, SWIMLANE) if (folder / name).exists()]


def latest(parent: Path) -> Path | None:
    """The run under `parent` that last wrote a file for the viewer."""
    files = [file for run in [*parent.glob("output_*"), *parent.glob("output_*/process_*")] for file in files_in(run)]
    return max(files, key=lambda file: file.stat().st_mtime_ns).parent if files else None
