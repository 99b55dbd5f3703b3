"""What a kernel's body is given in place of its arguments."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from pypto import _types
from pypto._ops.arguments import adopt
from pypto._recording.interface import (
    Argument,
    ConstantArgument,
    ContainerArgument,
    FloatArgument,
    IntegerArgument,
    TensorArgument,
)
from pypto._session import context
from pypto._symbolic import RuntimeFloat, SymbolicScalar
from tilewright._core import ErrorKind, Sym


def tracer_for(name: str, argument: TensorArgument | IntegerArgument | FloatArgument | ConstantArgument) -> Any:
    """Adds a parameter to the program, unless the argument is a constant."""
    builder = context.session().builder
    if isinstance(argument, TensorArgument):
        dims = [None if size is None else Sym(size) for size in argument.shape]
        value = builder.add_tensor_parameter(name, _types.storage_dtype(argument.dtype), dims)
        tensor = adopt(value, argument.dtype)
        tensor._is_argument = True
        return tensor
    if isinstance(argument, IntegerArgument):
        return SymbolicScalar._wrap(builder.add_integer_parameter(name))
    if isinstance(argument, FloatArgument):
        return RuntimeFloat(builder.add_float_parameter(name), argument.value, frozenset([name]))
    return argument.value


def _contents(container: list[Any] | dict[Any, Any]) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class Tracers:
    """`given` has what to pass for each argument: a tracer, a constant, or a new container of those."""

    def __init__(self, arguments: Mapping[str, Argument]) -> None:
        self._mutable: list[tuple[str, Any, list[Any]]] = []
        self.given = {name: self._trace(name, argument) for name, argument in arguments.items()}

    def _trace(self, name: str, argument: Argument) -> Any:
        if not isinstance(argument, ContainerArgument):
            return tracer_for(name, argument)
        items = [self._trace(*item) for item in argument.items]
        if issubclass(argument.kind, tuple):
            return tuple.__new__(argument.kind, items)  # A named tuple's own `__new__` may expect real tensors.
        container = argument.kind(zip(argument.keys, items)) if argument.keys else items
        self._mutable.append((name, container, _contents(container)))
        return container

    def refuse_changed_containers(self, where: tuple[str, int]) -> None:
        """A launch runs no Python, so it could not change the caller's."""
        for name, container, before in self._mutable:
            after = _contents(container)
            if len(after) != len(before) or not all(map(operator.is_, after, before)):
                context.fail_at(
                    where,
                    ErrorKind.Unsupported,
                    f"this kernel changes which items the {type(container).__name__} `{name}` holds, which its caller "
                    f"would not see. Write into a tensor, as in `{name}[...][:] = value`, or change `{name}.copy()`",
                )
