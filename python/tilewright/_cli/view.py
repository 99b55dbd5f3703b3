"""Show a run's graphs, swimlane and roofline in a browser."""

import argparse
from pathlib import Path

from .._errors import KernelValueError
from .._toolkit import documents, page, runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        type=Path,
        metavar="PATH",
        help=f"a run's folder, its {runs.PROGRAM} or its {runs.SWIMLANE} (default: the latest run)",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="where to write the page (default: beside PATH)"
    )
    parser.add_argument("--no-open", action="store_true", help="only write the page")


def _find_run(folder: Path) -> Path:
    found = folder if runs.files_in(folder) else runs.latest(folder) or runs.latest(folder / "output")
    if found is None:
        raise KernelValueError(
            f"there is no {runs.PROGRAM} or {runs.SWIMLANE} in {folder}, nor a run that has one. "
            "`tilewright profile script.py` writes both"
        )
    return found


def run(options: argparse.Namespace) -> int:
    path: Path = options.path or runs.root()
    if options.path and not path.exists():
        raise KernelValueError(f"{path} does not exist")
    chosen = path if path.is_file() else None
    folder = path.parent if chosen else _find_run(path)
    if folder.absolute().name == runs.SIMULATION:  # Its graphs are in the run's folder.
        folder, chosen = folder.absolute().parent, chosen or folder / runs.SWIMLANE
    is_whole_run = chosen is None or chosen.name in (runs.PROGRAM, runs.SWIMLANE)
    title = folder.absolute().name if is_whole_run else path.name
    contents = page.render(documents.read_run(folder, chosen), title)
    written: Path = options.output or folder / (runs.PAGE if is_whole_run else f"{path.name}.html")
    if written.exists() and any(written.samefile(file) for file in [path, *runs.files_in(folder)] if file.is_file()):
        raise KernelValueError(f"the page would replace {written}, which it is made from")
    try:
        written.write_text(contents, encoding="utf-8", errors="replace")
    except OSError as error:
        raise KernelValueError(f"cannot write {written}: {error.strerror}. Name another file with --output") from None
    print(written)
    if not options.no_open and not page.open_in_browser(written):
        print("No browser could be started here. The page is self-contained: open it, or a copy, in any.")
    return 0
