"""Calls into an installed package, whose caches and generators are no business of the user's."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pypto._recording.guards import libraries
from pypto._recording.guards.guard_set import GuardSet
from pypto._session import context
from tilewright._core import GuardKind
from tilewright._library_code import is_library_class, is_library_namespace


@functools.lru_cache(maxsize=4096)
def _holds_distributions(folder: Path) -> bool:
    """As `site-packages` does, and any folder that `pip install --target` has filled."""
    return any(folder.glob("*.dist-info"))


def is_installed_file(file: object) -> bool:
    return isinstance(file, str) and any(map(_holds_distributions, Path(file).parents))


def is_foreign(function: Any) -> bool:
    """Whether it is a function or a class of an installed package that is neither a library nor made of kernels."""
    if isinstance(function, types.FunctionType):
        namespace = function.__globals__
    elif isinstance(function, type) and not is_library_class(function):
        namespace = getattr(sys.modules.get(function.__module__), "__dict__", {})
    else:
        return False
    if not is_installed_file(namespace.get("__file__")) or is_library_namespace(namespace):
        return False
    return not {"pypto", "pyasc"} & namespace.keys() and not libraries.module_of(function).startswith("pypto_gym")


def _call(guards: GuardSet, function: Any, target: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if guards.is_muted or is_installed_file(context.position()[0]):
        return target(*arguments, **keywords)
    start = guards.checkpoint()
    result = target(*arguments, **keywords)
    if guards.is_broken_since(start):
        call = functools.partial(function, **keywords) if keywords else function
        is_repeatable = guards.is_constant((*arguments, *keywords.values()))
        if is_repeatable and guards.note_computed(GuardKind.Result, call, arguments, result):
            guards.roll_back(start)
            guards.note_computed(GuardKind.Result, call, arguments, result)
        else:
            guards.blame_caller(start)
    return result


def guarded(guards: GuardSet, function: Any, target: Any) -> Callable[..., Any]:
    """If what the package reads cannot be followed, but its result is steady, each launch makes the call again."""
    return functools.partial(_call, guards, function, target)
