"""The `tilewright` command."""

import argparse
import sys
from collections.abc import Sequence

from .._benchmarks.suite import BenchmarkError
from .._errors import Error
from . import bench, cache, demo, doctor, generate, host, ops, profile, run, serve, view, warm

_COMMANDS = {
    "demo": demo,
    "doctor": doctor,
    "cache": cache,
    "ops": ops,
    "bench": bench,
    "run": run,
    "profile": profile,
    "view": view,
    "generate": generate,
    "serve": serve,
    "warm": warm,
}
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tilewright", description="A compiler for fused AI operators.")
    parser.add_argument("--version", action="version", version=f"tilewright {host.version('tilewright')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    options = parser.parse_args(arguments)
    if "run" not in options:
        parser.print_help()
        return 0
    try:
        return int(options.run(options))
    except (Error, BenchmarkError, OSError) as error:
        print(f"tilewright: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
