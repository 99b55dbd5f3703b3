"""All that a module and those inside it held at one moment, in a form that takes microseconds to compare."""

from __future__ import annotations

import functools
import inspect
import operator
import weakref
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import nn

from tilewright._core import Snapshot
from tilewright._interop import arrays

from . import _memory as memory
from ._assumptions import READ_BY_FUSED_MODULES, unaccounted
from ._expert_layouts import BIASES, STACKS
from ._origins import is_in_library, package_of
from ._peft import is_lora, is_lora_dropout, is_low_rank
from ._shards import is_exchange, local
from ._stock_code import StockCode, describe, stock_code_of

_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_PLAIN = (torch.Tensor, nn.Parameter)
_RANDOMNESS = ("attention_dropout", "p", "jitter_noise")
_TABLES = ("_modules", "_parameters", "_buffers")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_GLOBAL_HOOKS = ("_global_forward_hooks", "_global_forward_pre_hooks")
_BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
_GLOBAL_BACKWARD_HOOKS = ("_global_backward_hooks", "_global_backward_pre_hooks")
_ALWAYS_READ = {*_TABLES, *_HOOKS, *_BACKWARD_HOOKS, *READ_BY_FUSED_MODULES, "_old_forward"}
_LAYOUT = memory.address_of, torch.Tensor.size, torch.Tensor.stride


def obstacle_of(tensor: torch.Tensor) -> str | None:
    if type(tensor) not in _PLAIN:
        return f"a tensor is a {type(tensor).__name__}"
    if not tensor.is_cpu:
        if tensor.device.type not in ("cuda", "npu") or (tensor.is_cuda and torch.version.hip):
            return f"a tensor is on the device '{tensor.device}', where kernels do not run"
        if arrays.has_private_format(tensor):
            return "a tensor is in one of the NPU's private formats, such as NZ"
    if tensor.dtype not in _FLOATS and tensor.is_floating_point():
        return f"a tensor is {tensor.dtype}"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return "a tensor is sparse or nested"
    return None


def _must_match_input(module: nn.Module, name: str, tensor: torch.Tensor) -> bool:
    """Whether the stock code promotes, or fails, unless it has the input's dtype. It widens other tensors itself."""
    is_fp32_router = tensor.dtype is torch.float32 and hasattr(module, "top_k")
    # transformers keeps gpt-oss's norms in FP32 in a model of FP16, and they cast their result.
    is_widened = is_fp32_router or type(module).__name__ == "GptOssRMSNorm"
    return name in ("weight", "bias", *STACKS, *BIASES) and not (is_widened and name == "weight")


def _is_random(module: nn.Module) -> bool:
    return module.training and any(getattr(module, name, 0) for name in _RANDOMNESS)


def recorder_of(hook: Any) -> tuple[Any, str] | None:
    """transformers leaves hooks in place for ever, which act only while a context variable asks for their key."""
    if getattr(hook, "__globals__", {}).get("__name__") != "transformers.utils.output_capturing":
        return None
    reach = inspect.getclosurevars(hook)
    wishes, key = reach.globals.get("_active_collector"), reach.nonlocals.get("key")
    return (wishes, key) if wishes and key else None


def covered_by(module: nn.Module, called: Collection[str]) -> list[tuple[str, nn.Module]]:
    """The module and those inside it, whose `forward` a fused module passes over. `called` children run theirs."""
    return [(path, each) for path, each in module.named_modules() if path.partition(".")[0] not in called]


def _tensors_of(module: nn.Module) -> Iterator[tuple[dict[str, Any], str]]:
    names = stock_code_of(module).names
    for table in (module._parameters, module._buffers, vars(module)):
        for name, value in table.items():
            if isinstance(value, torch.Tensor) and (table is not vars(module) or name in names):
                yield table, name


class ModuleSnapshot:
    """It keeps neither the modules nor their weights alive.

    Attributes:
        obstacle: why no call can be fused for now, or None.
        gradient_obstacle: the same for calls that need gradients.
        is_spread: whether a weight is spread over the ranks.
        recorders: the context variables, and the keys in them, that would wake a hook.
        dtype, device: those of the weights.
        unaccounted: by module, a description of what the stock code reads and no fused module is known to follow.
    """

    def __init__(self, root: nn.Module, called: Collection[str], is_fused: bool, has_copies: bool) -> None:
        covered = covered_by(root, called)
        modules = [module for _, module in covered]
        places = [(module, *place) for module in modules for place in _tensors_of(module)]
        tensors = [(module, name, local(table[name])) for module, table, name in places]
        for *_, tensor in tensors:
            if not obstacle_of(tensor) and memory.is_misaligned(tensor):
                memory.move_to_own_memory(tensor)

        self._codes: list[StockCode] = list(dict.fromkeys(map(stock_code_of, modules)))
        self._places = [(weakref.ref(module), name) for module, _, name in places]
        self._has_copies = has_copies
        self._take_snapshot(root, modules)
        # The snapshot's look at a tensor would count as a write, and so cost it its rounded copy.
        rounded = [(module, table, name) for module, table, name in places if self._may_be_rounded(table[name])]
        self._rounded = [table for _, table, _ in rounded], [name for _, _, name in rounded]
        self._has_shards = any(table[name] is not local(table[name]) for _, table, name in rounded)
        self._layouts = self._present_layouts()

        hooks = [getattr(nn.modules.module, name) for name in _GLOBAL_HOOKS]
        hooks += [getattr(module, name) for module in modules[1:] for name in _HOOKS]
        recorders = {recorder_of(hook) for each in hooks for hook in each.values() if not is_exchange(hook)}
        self.recorders = [recorder for recorder in recorders if recorder]
        casting = {module for path, module in covered if is_low_rank(path)}  # LoRA casts the inputs of these.
        dtypes = {each[2].dtype for each in tensors if is_fused and each[0] not in casting and _must_match_input(*each)}
        self.has_lora = any(map(is_lora, modules))
        devices = {tensor.device for *_, tensor in tensors if is_fused}
        self.dtype, self.device = (next(iter(each), None) for each in (dtypes, devices))
        self.obstacle = next(filter(None, (obstacle_of(tensor) for *_, tensor in tensors)), None)
        if None in recorders:
            self.obstacle = "a module inside it has a hook"
        elif any(_is_random(each) and not (is_fused and is_lora_dropout(path)) for path, each in covered):
            self.obstacle = "it is in training mode, and has dropout or noise"
        elif not self.obstacle and (len(dtypes) > 1 or len(devices) > 1):
            self.obstacle = "its weights differ in dtype or device"
        self.is_spread = any(table[name] is not local(table[name]) for _, table, name in places)
        self.gradient_obstacle = "gradients are needed, and it is spread over the ranks" if self.is_spread else None
        backward_hooks = [getattr(module, name) for module in modules[1:] for name in _BACKWARD_HOOKS]
        backward_hooks += [getattr(nn.modules.module, name) for name in _GLOBAL_BACKWARD_HOOKS if modules[1:]]
        if any(backward_hooks):
            self.gradient_obstacle = "a module inside it has a backward hook"
        self.unaccounted = {
            (path, type(each).__qualname__, type(each).__module__): _describe_rest(each, is_fused)
            for path, each in covered
        }

    def is_current(self, root: nn.Module) -> bool:
        return (
            self._native.holds(root)
            and all(map(StockCode.is_current, self._codes))
            and (not self._has_copies or self._present_layouts() == self._layouts)
        )

    def weights(self) -> Iterator[torch.Tensor]:
        return (getattr(module(), name) for module, name in self._places)

    def rounded_weights(self) -> list[torch.Tensor]:
        """Those that may have a rounded copy."""
        weights = list(map(operator.getitem, *self._rounded))
        return list(map(local, weights)) if self._has_shards else weights

    def _may_be_rounded(self, tensor: torch.Tensor) -> bool:
        return self._has_copies and tensor.dim() > 1 and tensor.is_floating_point() and not obstacle_of(local(tensor))

    def _present_layouts(self) -> list[Any]:
        weights = self.rounded_weights()
        return [list(map(read, weights)) for read in _LAYOUT]

    def _take_snapshot(self, root: nn.Module, modules: list[nn.Module]) -> None:
        self._native = snapshot = Snapshot(root)
        watched = {id(module) for module in modules}
        snapshot.watch_keys(vars(nn.modules.module), _GLOBAL_HOOKS + _GLOBAL_BACKWARD_HOOKS)
        for name in _GLOBAL_HOOKS + _GLOBAL_BACKWARD_HOOKS:
            self._watch(getattr(nn.modules.module, name), watched)
        for module in modules:
            held = vars(module)
            # What the code does not name cannot change its result, and a hook may store something there in each call.
            ignored = held.keys() - stock_code_of(module).names - _ALWAYS_READ
            if module is root:
                ignored |= {"forward", *_HOOKS, *_BACKWARD_HOOKS}
            snapshot.watch_instance(module)
            snapshot.watch_dict(held, ignored)
            for name in held.keys() - ignored - {"forward", "_old_forward"}:
                self._watch(held[name], watched)
            for function in held.get("_kernel_funcs", {}).values():
                snapshot.watch_keys(vars(function), ["forward"])
        snapshot.finish()

    def _watch(self, value: Any, watched: set[int], depth: int = 8) -> None:
        if value is None or isinstance(value, int | float | str) or id(value) in watched or not depth:
            return
        watched.add(id(value))
        snapshot, inside = self._native, []
        if isinstance(value, dict):
            snapshot.watch_dict(value, set())
            inside = list(value.values())
        elif isinstance(value, list | tuple):
            snapshot.watch_items(value)
            inside = list(value)
        elif type(value) in _PLAIN and not self._may_be_rounded(value) and value.layout is torch.strided:
            snapshot.watch_tensor(value)
        elif isinstance(value, functools.partial):
            inside = [value.keywords]
        elif isinstance(value, nn.Module) or type(value) in _PLAIN:
            snapshot.watch_type(value)
        elif _has_settings(value):
            snapshot.watch_instance(value)
            inside = [vars(value)]
        for each in inside:
            self._watch(each, watched, depth - 1)


def _has_settings(value: Any) -> bool:
    """A config, a hook of accelerate's, or a tensor that wraps another."""
    is_known = isinstance(value, torch.Tensor) or package_of(type(value)) == "accelerate" or not callable(value)
    return is_known and isinstance(getattr(value, "__dict__", None), dict) and not inspect.ismodule(value)


def _describe_rest(module: nn.Module, is_fused: bool) -> dict[str, Any]:
    code = stock_code_of(module)
    found = {f"'{name}'": describe(value) for name, value in unaccounted(module, is_fused).items()}
    return found | {"code": (code.replaced, None if is_in_library(type(module)) else code.unproven)}
