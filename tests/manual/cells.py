"""Running cells of source one after another, as a notebook does."""

import itertools
import linecache
from pathlib import Path

ROOT = Path(__file__).parents[2]

_numbers = itertools.count()


def run_cell(source, title, names):
    """Kernels are recorded from their source, which `linecache` supplies here as it does in IPython."""
    file = f"<{title} #{next(_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
