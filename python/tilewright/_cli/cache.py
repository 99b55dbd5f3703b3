"""Show, shrink or add to the cache of compiled kernels."""

import argparse
import shutil
from pathlib import Path

from .. import _core
from .._benchmarks.suite import FILES
from . import bundle

_MEBIBYTE = 1 << 20


def _megabytes(text: str) -> float:
    try:
        if 0 <= float(text) < 1e12:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 500")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", dest="action", metavar="ACTION")
    actions.add_parser("info", help="show its folder and its size (the default)")
    actions.add_parser("path", help="print its folder alone")
    actions.add_parser("clear", help="remove everything in it").set_defaults(megabytes=0)
    trim = actions.add_parser("trim", help="remove what was used least recently")
    trim.add_argument("megabytes", type=_megabytes, metavar="MB", help="how much to keep")
    add = actions.add_parser("add", help="add the kernels of a bundle from `tilewright warm`")
    add.add_argument("bundle", type=Path, metavar="FILE", help="it holds native code, so it must be one that you trust")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def describe(cache: _core.Cache) -> str:
    if cache.problem:
        return f"not in use, because {cache.problem}. Set TILEWRIGHT_CACHE_DIR to a folder that only you can write to."
    kernels, size = cache.usage()
    sizes = f"{size / _MEBIBYTE:.1f} of at most {cache.limit / _MEBIBYTE:g} MiB"
    tunings = f" and {_count(tuned, 'tuning')}" if (tuned := cache.tuning_count) else ""
    return f"{cache.folder}: {_count(kernels, 'kernel')}{tunings}, {sizes}"


def run(options: argparse.Namespace) -> int:
    cache = _core.Cache()
    if "bundle" in options and not cache.problem:
        print(bundle.add_to(cache, options.bundle))
    if "megabytes" in options:
        keep = int(options.megabytes * _MEBIBYTE)
        cache.trim(keep)
        if cache.usage()[1] > keep:
            raise OSError(f"could not remove the files in {cache.folder}")
    if options.action == "clear" and not cache.problem and (cache.folder / FILES).exists():
        shutil.rmtree(cache.folder / FILES)
    print(cache.folder if options.action == "path" else describe(cache))
    return 1 if cache.problem else 0
