"""Takes arguments and results apart into leaves, and puts them together again. Dynamo traces this code."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch

from ..._types import Declaration
from ..host_tensor import HostTensor, Marks

Structure = Any
"""The position of a leaf, or a container's class, its keys, and the structures of its items."""


def flatten(value: Any, leaves: list[Any], opens_dataclasses: bool = False) -> Structure:
    """Adds to `leaves`. Its containers are those of a launch, which compares a dataclass by its contents."""
    kind: Any = type(value)
    keys: tuple[Any, ...] = ()
    if kind is tuple or kind is list or (issubclass(kind, tuple) and _defines(kind, "_fields")):
        items = list(value)
    elif kind is dict or kind is OrderedDict:
        keys, items = tuple(value.keys()), list(value.values())
    elif kind is HostTensor:
        items = [value._array, value._marks]
    elif opens_dataclasses and _is_plain_dataclass(value):
        keys, items = tuple(value.__dict__.keys()), list(value.__dict__.values())
    else:
        leaves.append(value)
        return len(leaves) - 1
    return kind, keys, tuple([flatten(item, leaves, opens_dataclasses) for item in items])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _defines(kind: type, name: str) -> bool:
    return hasattr(kind, name)


def _is_plain_dataclass(value: Any) -> bool:
    kind = type(value)
    if isinstance(value, (torch.Tensor, torch.nn.Module, int, float)):
        return False
    if not _defines(kind, "__dataclass_fields__") or _defines(kind, "__slots__"):
        return False
    return not any([isinstance(item, torch.Tensor) for item in value.__dict__.values()])  # noqa: C419


def marked(array: Any, marks: Marks) -> HostTensor:
    """With these marks, besides any that it has."""
    if isinstance(array, HostTensor):
        array, marks = array._array, marks._replace(dynamic_axes=marks.dynamic_axes + array._marks.dynamic_axes)
    return HostTensor(array, Declaration(), marks)


def rebuild(structure: Structure, leaves: Sequence[Any]) -> Any:
    if isinstance(structure, int):
        return leaves[structure]
    kind, keys, children = structure
    items = [rebuild(child, leaves) for child in children]
    if kind is tuple or kind is list:
        return kind(items)
    if kind is dict or kind is OrderedDict:
        return kind(zip(keys, items))
    if issubclass(kind, tuple):
        return kind(*items) if torch.compiler.is_dynamo_compiling() else kind._make(items)
    if kind is HostTensor:
        return marked(*items)
    instance = object.__new__(kind)
    vars(instance).update(zip(keys, items))
    return instance
