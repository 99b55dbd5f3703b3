"""Rewrites the reference part of docs/operators.md from the operators' docstrings."""

import argparse
import importlib
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pypto_gym._catalog import FAMILIES, catalog

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
MARKER = "<!-- tools/describe_operators.py writes the rest, from the docstrings. -->\n"


def signature(function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"{function.__name__}{bare}"


def table_rows(section: str, prefix: str) -> Iterator[str]:
    for item in re.split(r"\n    (?=\S)", "\n" + section)[1:]:
        names, _, meaning = " ".join(item.split()).replace("|", "\\|").partition(": ")
        yield f"| {prefix}`{names}` | {meaning} |"


def describe(function: Callable[..., Any]) -> Iterator[str]:
    formula, *sections = re.split(r"\n\n(Args|Returns):\n", inspect.getdoc(function) or "")
    yield f"### {function.__name__}\n\n`{signature(function)}`\n\n{formula}\n\n| | |\n|---|---|"
    for heading, section in zip(sections[::2], sections[1::2]):
        yield from table_rows(section, "→ " if heading == "Returns" else "")
    entries = [entry for entry in catalog() if entry.op is function]
    if entries:
        names = (f"`{entry.group if entry.name == function.__name__ else entry.path}`" for entry in entries)
        yield f"| In the catalogue | {', '.join(names)} |"
        yield f"| Differentiable | {'Yes' if entries[0].differentiable else 'No: its results are integers'} |"
    yield ""


def reference() -> Iterator[str]:
    for family, title in (FAMILIES | {"distributed": "Across ranks"}).items():
        package = importlib.import_module(f"pypto_gym.ops.{family}")
        yield f"## {title}: `{family}`\n"
        for name in package.__all__:
            if inspect.isfunction(function := getattr(package, name)) and function.__name__ == name:
                yield from describe(function)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is out of date")
    page = PAGE.read_text("utf-8")
    wanted = page.partition(MARKER)[0] + MARKER + "\n" + "\n".join(reference())
    if not parser.parse_args().check:
        PAGE.write_text(wanted, "utf-8")
    elif page != wanted:
        parser.exit(1, "docs/operators.md is out of date: run tools/describe_operators.py\n")


if __name__ == "__main__":
    main()
