"""The table of lowerings, which serves PyTorch's functions in kernels and the back end of `torch.compile`."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Kind(enum.Enum):
    """What an operator costs, which decides where a graph is cut into kernels."""

    VIEW = enum.auto()
    """An index map, or a tensor made from numbers. Each kernel that needs it computes it again."""
    POINTWISE = enum.auto()
    """A few instructions for each element of the result. Gathers and concatenations count."""
    REDUCTION = enum.auto()
    """Any other pass over its inputs, such as a sum, a norm, a scan, a sort, a scatter or a pooling."""
    MATMUL = enum.auto()
    """A matmul, a convolution or attention."""


class Lowering(NamedTuple):
    function: Callable[..., Any]
    """Takes the arguments of the operator's schema, with the language's tensors and integers for PyTorch's."""
    kind: Kind


class NotLowered(Exception):
    """A lowering does not cover these arguments. The message says why."""


LOWERINGS: dict[Any, Lowering] = {}


def lowers(kind: Kind, *overloads: Any) -> Callable[[_Function], _Function]:
    """Enters a function in the table, for overloads such as `aten.add.Tensor`."""

    def enter(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(overloads, Lowering(function, kind)))
        return function

    return enter


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def decomposes(*overloads: Any) -> Callable[[_Function], _Function]:
    """Enters a function of PyTorch's tensors that takes an operator's place, unless it returns `NotImplemented`."""

    def enter(function: _Function) -> _Function:
        DECOMPOSITIONS.update(dict.fromkeys(overloads, function))
        return function

    return enter
