"""`as_strided`, as other views. It is a decomposition because only PyTorch's tensors have strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

from .table import decomposes

aten = torch.ops.aten


def _views_an_input(tensor: torch.Tensor) -> bool:
    """Whether its storage is the caller's, in which it may lie at another offset on the next call."""
    mode = get_proxy_mode()
    if mode is None:
        return False
    slot = get_proxy_slot(tensor, mode.tracer, None)
    node = slot and slot.proxy.node
    while node and node.op == "call_function":
        if isinstance(node.target, torch._ops.OpOverload) and not node.target.is_view:
            return False
        node = node.args[0]
    return True


def _outermost_first(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda dim: -strides[dim])


@decomposes(aten.as_strided.default)
def as_strided(
    input: torch.Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Any:
    """Declines unless every element that it reads is one of the input's."""
    in_memory = input.permute(_outermost_first(input.stride()))
    if not in_memory.is_contiguous() or 0 in size or (storage_offset is not None and _views_an_input(input)):
        return NotImplemented
    start = 0 if storage_offset is None else storage_offset - input.storage_offset()
    moving = [dim for dim in _outermost_first(stride) if size[dim] != 1 and stride[dim] != 0]
    span = 1 + sum((size[dim] - 1) * stride[dim] for dim in moving)
    if start < 0 or start + span > input.numel() or any(each < 0 for each in stride):
        return NotImplemented
    result = in_memory.view(-1)[start : start + span]
    for dim in moving:
        span -= (size[dim] - 1) * stride[dim]
        result = result.unfold(-1, span, stride[dim])
    result = result.select(-1, 0).permute([moving.index(dim) for dim in sorted(moving)])
    return result[tuple(slice(None) if dim in moving else None for dim in range(len(size)))].expand(size)


@decomposes(aten.as_strided_copy.default)
def as_strided_copy(*args: Any, **kwargs: Any) -> Any:
    view = as_strided(*args, **kwargs)
    return view if view is NotImplemented else view.clone(memory_format=torch.contiguous_format)
