"""List the library's operators, check them against their references, or start one of your own."""

import argparse
import keyword
from importlib import resources
from pathlib import Path

from .._errors import Error, KernelValueError
from .._progress import track
from .operators import NAME_HELP, select

_PLACEHOLDER = "OPERATOR_NAME"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_list, name=None)
    actions = parser.add_subparsers(title="actions", metavar="ACTION")
    for name, action in {"list": _list, "check": _check, "new": _new}.items():
        command = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        command.set_defaults(action=action)
        if action is _new:
            command.add_argument("name", help="the new folder, whose name is also the operator's")
        else:
            command.add_argument("name", nargs="?", help=NAME_HELP)


def _list(name: str | None) -> int:
    """Show each operator's group, its name and its function."""
    rows = [("group", "name", "function")]
    for entry in select(name):
        module = ".".join(part for part in entry.op.__module__.split(".") if not part.startswith("_"))
        rows.append((entry.group, entry.name, f"{module}.{entry.op.__name__}".lstrip(".")))
    group_width, name_width = (max(len(row[column]) for row in rows) for column in range(2))
    for row in rows:
        print(f"{row[0]:<{group_width}}  {row[1]:<{name_width}}  {row[2]}")
    return 0


def _check(name: str | None) -> int:
    """Compare operators with their references, on their examples. Exits with 1 if any differs."""
    entries = select(name)
    from pypto_gym import Operator
    from pypto_gym._checking import check

    def verdict_on(entry: Operator) -> str:
        try:
            check(entry, entry.example())
        except (AssertionError, Error) as error:
            return f"FAILED  {entry.path}: {error}"
        return f"ok      {entry.path}"

    failures = 0
    for verdict in track("checking", map(verdict_on, entries), len(entries)):
        failures += verdict.startswith("FAILED")
        print(verdict, flush=True)
    print(f"{len(entries) - failures} of {len(entries)} match their references")
    return 1 if failures else 0


def _new(name: str) -> int:
    """Start an operator of your own: a kernel, a reference, a test and a README."""
    folder = Path(name)
    if not (folder.name.isascii() and folder.name.isidentifier()) or keyword.iskeyword(folder.name):
        raise KernelValueError(f"'{folder.name}' cannot name an operator: use letters, digits and underscores")
    if folder.exists():
        raise KernelValueError(f"'{folder}' exists already, and was left as it is")
    folder.mkdir(parents=True)
    for template in resources.files(__package__).joinpath("new_operator").iterdir():
        file = folder / template.name.removesuffix(".in").replace(_PLACEHOLDER, folder.name)
        file.write_text(template.read_text("utf-8").replace(_PLACEHOLDER, folder.name), "utf-8")
    print(f"Wrote {folder}/. Its README says what to do next.")
    return 0


def run(options: argparse.Namespace) -> int:
    return int(options.action(options.name))
