"""What goes into a recording, and what comes out."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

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


@dataclass(frozen=True)
class ContainerArgument:
    """A tuple, a named tuple, a list or a dict that holds tensors."""

    kind: type[Any]
    keys: tuple[object, ...]
    """Empty unless it is a dict."""
    items: tuple[tuple[str, Argument], ...]
    """Each with its path, such as `weights['a'][0]`."""


Argument = TensorArgument | IntegerArgument | FloatArgument | ConstantArgument | ContainerArgument


def flattened(arguments: Iterable[tuple[str, Argument]]) -> Iterator[tuple[str, Argument]]:
    """Depth first, as a launch lists them: a container comes before its items, and a dict's key before each."""
    for name, argument in arguments:
        yield name, argument
        if isinstance(argument, ContainerArgument):
            for position, item in enumerate(argument.items):
                if argument.keys:
                    yield name, ConstantArgument(argument.keys[position])
                yield from flattened([item])


def run_time_arguments(arguments: Iterable[tuple[str, Argument]]) -> list[tuple[str, Argument]]:
    """One for each of the program's parameters, up to its results."""
    return [each for each in flattened(arguments) if not isinstance(each[1], ConstantArgument | ContainerArgument)]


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
    """It has a parameter for each of `run_time_arguments`, and then one for each result."""
    specialised_floats: frozenset[str]
    """The float arguments whose values were needed."""
    reads: list[Read]
    returns: object
    """What the function returned, with a `ResultSlot` for each tensor."""
    equal_dims: list[tuple[_core.Sym, _core.Sym]]
