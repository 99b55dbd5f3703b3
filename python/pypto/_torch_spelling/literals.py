"""Tensors whose elements are written into the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pypto._aten import NotLowered, dtypes
from pypto._ops import core, creation, layout
from pypto._ops.core import Operand, Tensor
from pypto._types import DataType

_MOST_ELEMENTS = 1024  # Each is a statement to compile.


def of_elements(elements: Sequence[Operand], shape: Sequence[int], dtype: DataType) -> Tensor:
    if len(elements) == 1:
        return creation.full(shape, elements[0], dtype)
    if len(elements) > _MOST_ELEMENTS:
        raise NotLowered(f"it has {len(elements)} elements, and a kernel holds {_MOST_ELEMENTS} at most. Pass it in")
    flat = creation.zeros(len(elements), dtype=dtype)
    for position, element in enumerate(elements):
        flat[position] = element
    return layout.reshape(flat, shape)


def of_tensor(tensor: torch.Tensor) -> Tensor:
    with torch._C._DisableTorchDispatch():
        return of_elements(tensor.flatten().tolist(), list(tensor.shape), dtypes.from_torch(tensor.dtype))


def to_list(tensor: Tensor) -> Any:
    return (
        [to_list(core.as_tensor(tensor[row : row + 1]).squeeze(0)) for row in range(len(tensor))]
        if tensor.dim
        else tensor.item()
    )
