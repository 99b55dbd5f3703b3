"""What goes into a recording, and what comes out."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from pypto._types import DataType
from tilewright import _core


class Marker(enum.Enum):
    ABSENT = enum.auto()


ABSENT = Marker.ABSENT


@dataclass(frozen=True)
class TensorArgument:
    dtype: DataType
    shape: tuple[int | None, ...]
    """None is a dynamic dim."""


@dataclass(frozen=True)
class IntegerArgument:
    """An integer that is read at run time."""


@dataclass(frozen=True)
class FloatArgument:
    """A float that is read at run time, unless the body needs `value`."""

    value: float


@dataclass(frozen=True)
class ConstantArgument:
    value: object


Argument = TensorArgument | IntegerArgument | FloatArgument | ConstantArgument


class Read(NamedTuple):
    """Something outside the arguments that the recording relied on, and the line that read it."""

    guard: _core.Guard
    file: str
    line: int
    subject: Hashable
    """Equal for reads of the same thing."""


@dataclass(frozen=True)
class ResultSlot:
    """Stands for a returned tensor."""

    parameter_index: int


@dataclass
class Recording:
    program: _core.Program
    """It has a parameter for each argument that is not constant, and then one for each result."""
    specialised_floats: frozenset[str]
    """The float arguments whose values were needed."""
    reads: list[Read]
    returns: object
    """What the function returned, with a `ResultSlot` for each tensor."""
    equal_dims: list[tuple[_core.Sym, _core.Sym]]
