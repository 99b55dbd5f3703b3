"""What a run-time loop counts over."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from pypto._symbolic import SymbolicScalar
from tilewright._core import Sym


class IterationSpace(NamedTuple):
    """Iterations that are recorded as one loop."""

    trips: Sym
    name: str
    item: Callable[[SymbolicScalar], Any]
    """What the iteration of that number yields."""
