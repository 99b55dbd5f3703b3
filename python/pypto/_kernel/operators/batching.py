"""An operator under `torch.vmap`: one call for each member of the batch."""

from __future__ import annotations

import sys
from typing import Any

from tilewright import UnsupportedError
from tilewright._caller import fail

from .arguments import tensor_arguments


def _member(value: Any, dim: Any, index: int) -> Any:
    if isinstance(value, (list, tuple)) and dim is not None:
        return [_member(each, its_dim, index) for each, its_dim in zip(value, dim)]
    return value if dim is None else value.select(dim, index)


def stacked(name: str, members: Any) -> tuple[Any, Any]:
    """Gives their results as one, and its batch dims."""
    torch, first = sys.modules["torch"], members[0]
    if isinstance(first, torch.Tensor):
        return torch.stack(members), 0
    if isinstance(first, (list, tuple)) and all(len(each) == len(first) for each in members):
        pairs = [stacked(name, column) for column in zip(*members)]
        return type(first)(value for value, _ in pairs), type(first)(dim for _, dim in pairs)
    if isinstance(first, (list, tuple)) or any(each != first for each in members):
        fail(UnsupportedError, f"under vmap, the results of the operator {name} differ in more than their elements")
    return first, None


def results_for_each(overload: Any, batch: Any, dims: tuple[Any, ...], /, *args: Any, **kwargs: Any) -> list[Any]:
    name = overload.name()
    if batch.batch_size == 0:
        fail(UnsupportedError, f"the operator {name} cannot be mapped over an empty batch")
    members = [[_member(value, dim, index) for value, dim in zip(args, dims)] for index in range(batch.batch_size)]
    parts, wholes = (tensor_arguments(overload._schema.arguments, each) for each in (members[0], args))
    for (parameter, part, is_written), (_, whole, _) in zip(parts, wholes):
        if is_written and part is whole:
            fail(UnsupportedError, f"the operator {name} writes '{parameter}', so vmap must map over that too")
    return [overload(*member, **kwargs) for member in members]


def call_for_each(overload: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    return stacked(overload.name(), results_for_each(overload, *args, **kwargs))
