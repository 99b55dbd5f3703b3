"""Run a script, and report on each kernel that it calls."""

import argparse
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from .._errors import KernelValueError
from .._toolkit import documents, runs, table

_KILLED = 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for python -m")
    parser.add_argument("script", metavar="SCRIPT", help="a Python file, which needs no change")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...", help="its arguments")


def _run_script(command: list[str], folder: Path) -> int:
    # Ctrl-C reaches the script too, which then writes what it has.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.run(command, env=runs.profiling_environment(folder), check=False).returncode
    finally:
        signal.signal(signal.SIGINT, previous)
    return status if status >= 0 else _KILLED - status


def run(options: argparse.Namespace) -> int:
    if not options.is_module and not Path(options.script).exists():
        raise KernelValueError(f"there is no script {options.script}")
    folder = runs.current()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise KernelValueError(
            f"cannot write {folder}: {error.strerror}. Set TILE_FWK_OUTPUT_DIR to a writable folder"
        ) from None
    status = _run_script(
        [sys.executable, "-m" if options.is_module else "--", options.script, *options.arguments], folder
    )

    swimlanes = [*folder.glob(runs.SWIMLANE), *sorted(folder.glob(f"process_*/{runs.SWIMLANE}"))]
    for swimlane in swimlanes:
        shown = swimlane.parent.relative_to(Path.cwd()) if swimlane.is_relative_to(Path.cwd()) else swimlane.parent
        print(f"\n{table.summarise(documents.read(swimlane))}\nTo see more: tilewright view {shlex.quote(str(shown))}")
    if not swimlanes:
        print(
            "tilewright: no kernel was recorded. The script launched none, they were interpreted or ran in forked "
            "children, or it ended without Python's exit handlers",
            file=sys.stderr,
        )
        if not any(folder.iterdir()):
            folder.rmdir()
    return status or int(not swimlanes)
