"""The `forward`s that are set on instances, and which of them a fused module may pass over."""

import functools
import types
from typing import Any

import torch
from torch import nn

from ._shards import is_exchange


class PatchedForward:
    """The base of a patch's own. `displaced` is the `forward` that the instance had before, if any."""

    displaced: Any
    options: Any

    def serves(self, module: nn.Module) -> bool:
        """Whether this is the module that was patched, or a shallow copy of it."""
        raise NotImplementedError


def own_forward(module: nn.Module) -> Any:
    """The `forward` that something other than a patch has set on this instance, or None."""
    forward = vars(module).get("forward")
    return forward.displaced if isinstance(forward, PatchedForward) and forward.serves(module) else forward


def _only_moves_inputs(hook: Any, module: nn.Module) -> bool:
    """accelerate hooks every module of a model, though it offloads only some."""
    kind = type(hook)
    if (kind.__module__, kind.__name__) != ("accelerate.hooks", "AlignDevicesHook") or hook.offload or hook.no_grad:
        return False
    if any(map(callable, vars(hook).values())):
        return False
    if hook.execution_device is None:
        return True
    place = torch.device(hook.execution_device)
    devices = (weight.device for weight in module.parameters())
    return all(device.type == place.type and place.index in (None, device.index) for device in devices)


def is_transparent(forward: Any, module: nn.Module, options: Any = None) -> bool:
    """Whether this instance's `forward` computes what its class's does. With `options`, no other patch's does."""
    if forward is None or is_exchange(forward):
        return True
    if isinstance(forward, PatchedForward):
        is_ours = forward.serves(module) and options in (None, forward.options)
        return is_ours and is_transparent(forward.displaced, module, options)
    if isinstance(forward, functools.partial) and getattr(forward.func, "__module__", None) == "accelerate.hooks":
        held = vars(module)
        inner = held.get("_old_forward")
        is_idle = _only_moves_inputs(held.get("_hf_hook"), module) and forward.args == (module,)
        return is_idle and inner is not forward and is_transparent(inner, module, options)
    return bool(forward == types.MethodType(type(module).forward, module))
