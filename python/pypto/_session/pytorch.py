"""The way from the language up to PyTorch's spelling, which is imported only when a kernel uses it."""

from __future__ import annotations

import difflib
import importlib.util
import sys
from collections.abc import Iterable
from typing import Any


def is_installed() -> bool:
    return sys.modules["torch"] is not None if "torch" in sys.modules else importlib.util.find_spec("torch") is not None


def spelling() -> Any:
    from pypto import _torch_spelling

    return _torch_spelling


def _torch_function(kind: type, function: Any, _: object, arguments: Any = (), keywords: Any = None) -> Any:
    return spelling().call(function, arguments, keywords or {})


torch_function: Any = classmethod(_torch_function)
"""The `__torch_function__` of tensors and run-time numbers."""


def suggestion(name: str, choices: Iterable[str]) -> str:
    """What to add to the error for a missing name."""
    public = [] if name.startswith("_") else [each for each in choices if not each.startswith("_")]
    nearest = difflib.get_close_matches(name, public, 1, 0.5)
    return f". The nearest is {nearest[0]!r}" if nearest else ""
