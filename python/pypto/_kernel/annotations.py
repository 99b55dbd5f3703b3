"""What a kernel's annotations say of its parameters."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import re
import sys
import types
import typing
from collections import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilewright import KernelTypeError, UnsupportedError
from tilewright._caller import Line, fail

from .._symbolic import SymbolicScalar
from .._tensor import Tensor
from .._types import Declaration

_SEQUENCES = (list, tuple, abc.Sequence, abc.MutableSequence)
_MAPPINGS = (dict, collections.OrderedDict, abc.Mapping, abc.MutableMapping)
_DEEPEST = 8  # An annotation can refer to itself.


@dataclass(frozen=True)
class Parameter:
    """A kernel's parameter, or an item of a container that was passed for one."""

    name: str
    is_tensor: bool = False
    declaration: Declaration | None = None
    is_integer: bool = False  # Known only at run time.
    accepts_none: bool = False
    items: tuple[Parameter, ...] = ()  # Of a container that is annotated to hold tensors.
    is_uniform: bool = False  # The one of `items` holds for any number.
    is_mapping: bool = False

    def item(self, kind: type, key: Any) -> Parameter:
        """For the item at that position or key, in a container of that class."""
        is_dict, fields = issubclass(kind, dict), getattr(kind, "_fields", ())
        path = f"{self.name}.{fields[key]}" if not is_dict and key < len(fields) else f"{self.name}[{key!r}]"
        annotated = self.items if self.is_uniform else () if is_dict else self.items[key : key + 1]
        return dataclasses.replace(annotated[0], name=path) if annotated else Parameter(path)


def read_parameters(function: Callable[..., Any], signature: inspect.Signature) -> list[Parameter]:
    written = inspect.unwrap(function)
    line = Line.at(written.__code__.co_filename, written.__code__.co_firstlineno)
    parameters = []
    for name, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            fail(UnsupportedError, f"a kernel cannot take {parameter}: give each argument a parameter of its own", line)
        annotated = _Reader(name, written, line).read(parameter.annotation, written.__globals__)
        parameters.append(
            dataclasses.replace(annotated, accepts_none=annotated.accepts_none or parameter.default is None)
        )
    return parameters


def _enclosing_names(function: types.FunctionType) -> dict[str, Any]:
    """A postponed annotation makes no closure, so its names are in the frame that is defining the function."""
    frame = inspect.currentframe()
    while frame is not None and not any(constant is function.__code__ for constant in frame.f_code.co_consts):
        frame = frame.f_back
    if frame is None:
        return {}
    names: dict[str, Any] = {}
    # The functions around that one hold the names that only the annotation mentions, if they are still running.
    while frame is not None:
        names = {**frame.f_locals, **names}
        inner, frame = frame.f_code, frame.f_back
        while frame is not None and not any(constant is inner for constant in frame.f_code.co_consts):
            frame = frame.f_back
    return names


@dataclass(frozen=True)
class _Reader:
    """Reads the annotation of one parameter."""

    name: str
    function: types.FunctionType
    line: Line

    def read(self, annotation: Any, namespace: dict[str, Any], depth: int = 0) -> Parameter:
        if depth == _DEEPEST:
            return Parameter(self.name)
        annotation = self._evaluated(annotation, namespace)
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is typing.Annotated:
            declared = [part for part in arguments if isinstance(part, Tensor)]
            return self.read(declared[0] if declared else arguments[0], namespace, depth + 1)
        if origin in (typing.Union, types.UnionType):
            choices = [choice for choice in arguments if choice is not type(None)]
            if len(choices) == 1:
                return dataclasses.replace(self.read(choices[0], namespace, depth + 1), accepts_none=True)
        if isinstance(annotation, Tensor):
            return Parameter(self.name, is_tensor=True, declaration=annotation._declaration)
        if annotation is Tensor or annotation is SymbolicScalar:
            return Parameter(self.name, is_tensor=annotation is Tensor, is_integer=annotation is SymbolicScalar)
        return self._read_container(annotation, namespace, depth)

    def _read_container(self, annotation: Any, namespace: dict[str, Any], depth: int) -> Parameter:
        origin, members = typing.get_origin(annotation), typing.get_args(annotation)
        is_uniform = origin is not tuple or (len(members) == 2 and members[1] is ...)
        if isinstance(annotation, type) and issubclass(annotation, tuple) and hasattr(annotation, "_fields"):
            owner = next(base for base in annotation.__mro__ if "_fields" in vars(base))
            members = tuple(map(inspect.get_annotations(owner).get, annotation._fields))
            namespace, is_uniform = getattr(sys.modules.get(owner.__module__), "__dict__", namespace), False
        elif origin in _MAPPINGS:
            members = members[1:]
        elif origin not in _SEQUENCES:
            return Parameter(self.name)
        items = tuple(self.read(member, namespace, depth + 1) for member in members[: 1 if is_uniform else None])
        if not any(item.is_tensor or item.items for item in items):
            return Parameter(self.name)
        return Parameter(self.name, items=items, is_uniform=is_uniform, is_mapping=origin in _MAPPINGS)

    def _evaluated(self, annotation: object, namespace: dict[str, Any]) -> object:
        if isinstance(annotation, typing.ForwardRef):
            annotation = annotation.__forward_arg__
        while isinstance(annotation, str) and annotation != (value := self._evaluate(annotation, namespace)):
            annotation = value
        return annotation

    def _evaluate(self, text: str, namespace: dict[str, Any]) -> object:
        try:
            return eval(text, namespace, _enclosing_names(self.function))
        except Exception as error:
            # Other annotations mean nothing to us, and may well name what only a type checker imports.
            if not re.search(r"(?<!torch\.)\b(Tensor|tensor|SymbolicScalar)\b", text):
                return None
            fail(KernelTypeError, f"the annotation of '{self.name}', {text}, cannot be evaluated: {error}", self.line)
