"""Calls a lowering, and gives its results PyTorch's dtypes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from pypto._ops.core import is_tensor, relabel
from pypto._ops.unary import clone

from . import dtypes
from .table import LOWERINGS, NotLowered


def lower(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], expected: Any) -> Any:
    """Records an operator, for which PyTorch's meta function gave `expected`. No result is one of the arguments."""
    if op not in LOWERINGS:
        raise NotLowered(f"{op} has no lowering")
    if kwargs.get("layout") not in (None, torch.strided) or kwargs.get("pin_memory"):
        raise NotLowered("kernels make neither sparse nor pinned tensors")
    given = [each for arg in (*args, *kwargs.values()) for each in (arg if isinstance(arg, list | tuple) else [arg])]
    if any(isinstance(each, complex) for each in given):
        raise NotLowered("kernels have no complex numbers")
    return _conformed(LOWERINGS[op].function(*args, **kwargs), expected, {id(each) for each in given})


def _conformed(result: Any, expected: Any, taken: set[int]) -> Any:
    if isinstance(expected, list | tuple):
        parts = [_conformed(*pair, taken) for pair in zip(result, expected, strict=True)]
        return parts if isinstance(expected, list) else tuple(parts)
    if expected is None or not is_tensor(result):
        return None if expected is None else result
    converted = relabel(result, dtypes.from_torch(expected.dtype))
    # A kernel may write to a result. The copy is a value, and so costs nothing otherwise.
    own = clone(converted) if id(converted) in taken else converted
    taken.add(id(own))
    return own
