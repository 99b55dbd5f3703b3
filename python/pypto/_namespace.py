"""Lets `pypto.*` take what only PyTorch has: its dtypes, its other forms of a call, and its other names."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

from pypto._ops.spellings import or_pytorchs
from pypto._session import pytorch

_OPERATIONS = ("pypto._ops.", "pypto._tensor", "pypto._symbolic")


def accept_pytorchs_calls(namespace: dict[str, Any], names: Sequence[str]) -> None:
    for name in names:
        value = namespace[name]
        if isinstance(value, types.FunctionType) and value.__module__.startswith(_OPERATIONS):
            namespace[name] = or_pytorchs(value, name, is_method=False)


def finder(names: Sequence[str]) -> Callable[[str], Any]:
    """The `__getattr__` of a module that has these names."""

    def find(name: str) -> Any:
        theirs = pytorch.spelling().module_members() if not name.startswith("_") and pytorch.is_installed() else {}
        if name in theirs:
            return theirs[name]
        raise AttributeError(f"module 'pypto' has no attribute {name!r}{pytorch.suggestion(name, [*names, *theirs])}")

    return find
