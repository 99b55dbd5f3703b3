"""Finds PyTorch's tensors, and tells which share memory."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any


def tensors_in(value: Any) -> Iterator[Any]:
    """Those that have memory, as plain tensors."""
    torch = sys.modules["torch"]
    if isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and torch._C._has_storage(value)
    ):
        if type(value) in (torch.Tensor, torch.nn.Parameter):
            yield value
        else:
            with torch._C._DisableTorchDispatch():
                plain = value.as_subclass(torch.Tensor)
            yield plain


def storage_of(tensor: Any) -> int:
    """Equal for a tensor and its views, while one of them lives."""
    return int(tensor.untyped_storage()._cdata)
