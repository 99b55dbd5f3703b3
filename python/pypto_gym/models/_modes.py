"""What autograd and autocast ask of a call."""

from typing import Any

import torch

is_any_autocast_on = torch._C._is_any_autocast_enabled


def autocast_dtype(x: torch.Tensor) -> torch.dtype | None:
    """That of matmuls' operands on its device, if autocast is on there."""
    if is_any_autocast_on() and torch.is_autocast_enabled(x.device.type):
        return torch.get_autocast_dtype(x.device.type)
    return None


def narrowed(x: torch.Tensor) -> torch.Tensor:
    """As a matmul takes it."""
    dtype = autocast_dtype(x)
    return x if dtype is None else x.to(dtype)


def _requires_grad(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.requires_grad)
    if isinstance(value, tuple | list | dict):
        return any(map(_requires_grad, value.values() if isinstance(value, dict) else value))
    # A look at a cache layer's `keys` would copy them.
    return hasattr(value, "get_seq_length") and any(_requires_grad(vars(each)) for each in getattr(value, "layers", ()))


def needs_gradients(*values: Any) -> bool:
    """Whether a gradient could reach these tensors, or those in these containers and caches."""
    return torch.is_grad_enabled() and _requires_grad(values)


def is_trained(weight: torch.Tensor) -> bool:
    """Also in the first pass of a reentrant checkpoint. That is inside a `Function`, where forward mode is off too."""
    if not weight.requires_grad:
        return False
    return torch.is_grad_enabled() or not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def is_recomputing() -> bool:
    """Whether this call comes from a backward pass, as that of a checkpoint does."""
    return bool(torch._C._current_graph_task_id() != -1)
