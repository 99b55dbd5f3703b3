"""Decides whether a fused module may replace one call of its module."""

import functools
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from tilewright._interop.tracers import is_intercepted

from . import _rounded_copies
from ._errors import Decline
from ._memory import is_misaligned
from ._modes import autocast_dtype, is_any_autocast_on, is_recomputing, needs_gradients
from ._snapshot import ModuleSnapshot, obstacle_of
from ._stock_code import cache_classes

_GRADIENTS = "gradients are needed. Use torch.no_grad() if they are not"
# Not those for CUDA, of which PyTorch registers some of its own in this way.
_OVERRIDE = re.compile(r"aten/([^/]+)/(CPU|Autograd|AutogradCPU|Composite\w+)")
_harmless_kernel_count = 0


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif type(value) is tuple:
            yield from _tensors(value)


def _refuse_overridden_operators() -> None:
    global _harmless_kernel_count
    # There are thousands, and comparing them all would cost a few hundredths of a token.
    if len(torch.library._impls) != _harmless_kernel_count:
        registered = list(torch.library._impls)
        if names := [found[1] for found in map(_OVERRIDE.fullmatch, registered) if found]:
            raise Decline(f"torch.library has replaced the kernel of aten::{min(names)}")
        _harmless_kernel_count = len(registered)


def check_modes(takes_autocast: bool = False) -> None:
    native = torch._C
    _refuse_overridden_operators()
    if not takes_autocast and is_any_autocast_on():
        raise Decline("autocast is on")
    if is_intercepted():
        raise Decline("PyTorch is tracing or transforming the model")
    for level in range(native._len_torch_function_stack()):
        mode = type(native._get_function_stack_at(level))
        # `torch.set_default_device` and `pypto.capture` change no arithmetic.
        if mode.__module__ != "torch.utils._device" and not mode.__module__.startswith("pypto."):
            raise Decline(f"{mode.__name__} may change PyTorch's functions")


def check_tensor(tensor: torch.Tensor) -> None:
    if obstacle := obstacle_of(tensor):
        raise Decline(obstacle)
    if is_misaligned(tensor):
        raise Decline("an input is misaligned")


def refuse_gradients(*tensors: torch.Tensor) -> None:
    if needs_gradients(*tensors):
        raise Decline(_GRADIENTS)


@functools.cache
def _methods_of(kind: type) -> set[str]:
    return {name for name in dir(kind) if inspect.isroutine(getattr(kind, name, None))}


def _outgrows_its_window(layer: dict[str, Any]) -> bool:
    """The stock code then attends to all that it holds. It never trims one whose window is one token."""
    keys, window = layer.get("keys"), layer["sliding_window"]
    kept = keys.shape[2] if keys is not None and keys.dim() == 4 else 0
    return bool(window == 1 or (kept >= window and not layer.get("record_past")))


class Guard:
    """For the calls that come while a snapshot is current."""

    def __init__(self, snapshot: ModuleSnapshot, is_fused: bool) -> None:
        self._snapshot = snapshot
        self._is_on_cpu = snapshot.device is None or snapshot.device.type == "cpu"
        caches = sys.modules.get("transformers.cache_utils")
        self._any_cache = caches.Cache if caches and is_fused else ()
        self._recorded: str | None = None

    @property
    def dtype(self) -> torch.dtype | None:
        return self._snapshot.dtype

    def check(self, module: nn.Module, arguments: tuple[Any, ...], called: Iterable[str], differentiable: bool) -> None:
        is_one_tensor = len(arguments) == 1 and isinstance(arguments[0], torch.Tensor)
        snapshot, tensors = self._snapshot, arguments if is_one_tensor else list(_tensors(arguments))
        for tensor in tensors:
            self.check_tensor(tensor)
        if snapshot.recorders:
            self._check_recorders()
        if (obstacle := snapshot.gradient_obstacle if differentiable else _GRADIENTS) and torch.is_grad_enabled():
            others = (weight for name in called for weight in getattr(module, name).parameters())
            if self.needs_gradients(*arguments, *others):
                raise Decline(obstacle)
        for argument in () if is_one_tensor else arguments:
            if isinstance(argument, self._any_cache):
                self._check_cache(argument)

    def _check_recorders(self) -> None:
        """A checkpoint must take the same path twice, and the second time nothing is recorded."""
        recorded = self._recorded
        if not is_recomputing():
            wanted = (key for wishes, key in self._snapshot.recorders if key in (wishes.get() or ()))
            self._recorded = recorded = next(wanted, None)
        if recorded:
            raise Decline(f"output_{recorded} is set")

    def check_autocast(self, is_followed: bool) -> None:
        if is_any_autocast_on() and (not is_followed or self._snapshot.is_spread):
            raise Decline("autocast is on")

    def needs_gradients(self, *arguments: Any) -> bool:
        return torch.is_grad_enabled() and (needs_gradients(*arguments) or needs_gradients(*self._snapshot.weights()))

    def check_tensor(self, tensor: torch.Tensor) -> None:
        check_tensor(tensor)
        if not (self._is_on_cpu and tensor.is_cpu) and self._snapshot.device not in (None, tensor.device):
            raise Decline("an input is not on the device of its weights")

    def check_dtype(self, hidden_states: Any, only_multiplies: bool = False) -> None:
        """If the module `only_multiplies` its input by matrices, autocast gives both one dtype."""
        if not isinstance(hidden_states, torch.Tensor) or not hidden_states.is_floating_point():
            raise Decline("its input is not a tensor of floats")
        narrow = autocast_dtype(hidden_states)
        if narrow and not {hidden_states.dtype, self._snapshot.dtype} <= {narrow, torch.float32, None}:
            raise Decline("autocast is on, for another 16-bit dtype than that of its input or its weights")
        if self._snapshot.dtype not in (None, hidden_states.dtype) and not (narrow and only_multiplies):
            raise Decline("its input and its weights differ in dtype")

    def _check_cache(self, cache: Any) -> None:
        """The snapshot vouches for the methods of these classes, and of no others."""
        if type(cache) not in cache_classes():
            raise Decline(f"the cache is a {type(cache).__name__}")
        for kind in {type(cache), *map(type, cache.layers), cache.layer_class_to_replicate} - {None}:
            if getattr(kind, "__dict__", {}).get("_stock_class", kind) not in cache_classes():
                raise Decline(f"the cache has a {getattr(kind, '__name__', kind)}")
        for each in (cache, *cache.layers):
            if not _methods_of(each.__class__).isdisjoint(held := vars(each)):
                raise Decline("something has replaced a method of the cache")
            if "sliding_window" in held and _outgrows_its_window(held):
                raise Decline("the cache keeps more than its window")

    def stamp(self) -> Any:
        """It changes if a copy that kernels read in place of a weight goes out of date."""
        weights = self._snapshot.rounded_weights()
        return weights and _rounded_copies.stamp(weights)
