"""The tensors among an operator's arguments and results."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

Tensors = Sequence[tuple[str, Any, bool]]
"""Each tensor's parameter, the tensor, and whether the operator writes it."""

Lengths = list[int | None]


def flattened(values: Iterable[Any]) -> tuple[list[Any], Lengths]:
    """Autograd does not look inside lists of tensors. Gives the length of each, and None for other values."""
    tensor_type = sys.modules["torch"].Tensor
    flat: list[Any] = []
    lengths: Lengths = []
    for value in values:
        is_list = isinstance(value, list) and any(isinstance(each, tensor_type) for each in value)
        flat += value if is_list else [value]
        lengths.append(len(value) if is_list else None)
    return flat, lengths


def nested(flat: Iterable[Any], lengths: Lengths) -> tuple[Any, ...]:
    rest = iter(flat)
    return tuple(next(rest) if length is None else list(itertools.islice(rest, length)) for length in lengths)


def tensor_arguments(parameters: Sequence[Any], args: Sequence[Any]) -> Tensors:
    """`parameters` are a schema's."""
    tensor_type = sys.modules["torch"].Tensor
    return [
        (parameter.name, each, parameter.alias_info is not None and parameter.alias_info.is_write)
        for parameter, value in zip(parameters, args)
        for each in (value if isinstance(value, (list, tuple)) else (value,))
        if isinstance(each, tensor_type)
    ]


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, sys.modules["torch"].Tensor) else []


def with_tensors(value: Any, tensors: Iterable[Any]) -> Any:
    """The same, with these in place of `tensors_in(value)`."""
    rest = iter(tensors)
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(with_tensors(each, rest) for each in value)
    return next(rest) if isinstance(value, sys.modules["torch"].Tensor) else value
