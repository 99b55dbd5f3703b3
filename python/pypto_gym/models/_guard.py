"""Decides whether a block may stand in for one call of its module."""

import inspect
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from ._errors import Decline
from ._shards import is_exchange, local

_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_PLAIN = (torch.Tensor, nn.Parameter)
_RANDOMNESS = ("attention_dropout", "p", "jitter_noise")
_GRADIENTS = "gradients are needed. Use torch.no_grad() if they are not"


def _obstacle_of(tensor: torch.Tensor) -> str | None:
    if type(tensor) not in _PLAIN:
        return f"a tensor is a {type(tensor).__name__}"
    if not tensor.is_cpu and (not tensor.is_cuda or torch.version.hip):
        return f"a tensor is on the device '{tensor.device}', where kernels do not run"
    if tensor.is_floating_point() and tensor.dtype not in _FLOATS:
        return f"a tensor is {tensor.dtype}"
    return None


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif type(value) is tuple:
            yield from _tensors(value)


def _recorder_of(hook: Any) -> tuple[Any, str] | None:
    """transformers leaves hooks in place for ever, which act only while a context variable asks for their key."""
    if getattr(hook, "__module__", None) != "transformers.utils.output_capturing":
        return None
    reach = inspect.getclosurevars(hook)
    wishes, key = reach.globals.get("_active_collector"), reach.nonlocals.get("key")
    return (wishes, key) if wishes and key else None


def _check_modes() -> None:
    native = torch._C
    if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
        raise Decline("autocast is on")
    if native._len_torch_dispatch_stack() or native._are_functorch_transforms_active() or native._get_tracing_state():
        raise Decline("PyTorch is tracing or transforming the model")


def own_forward(module: nn.Module) -> Any:
    """The `forward` that something other than a patch has set on this instance, or None."""
    forward = vars(module).get("forward")
    return getattr(forward, "displaced", forward)


def refuse_gradients(*tensors: torch.Tensor) -> None:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise Decline(_GRADIENTS)


class _Survey:
    """What some modules held at one moment, in a form that takes microseconds to compare with the present."""

    def __init__(self, modules: list[nn.Module]) -> None:
        tables = [table for each in modules for table in (each._modules, each._parameters, each._buffers)]
        entries = [(table, name) for table in tables for name in table]
        entries += [(vars(each), "forward") for each in modules]
        random = [each for each in modules if any(getattr(each, name, 0) for name in _RANDOMNESS)]
        entries += [(vars(each), "training") for each in random]
        self._tables, self._names = zip(*entries)
        self._values = [table.get(name) for table, name in entries]
        everywhere = nn.modules.module
        self._hooks = [everywhere._global_forward_hooks, everywhere._global_forward_pre_hooks]
        self._hooks += [hooks for each in modules[1:] for hooks in (each._forward_hooks, each._forward_pre_hooks)]
        self._hook_counts = list(map(len, self._hooks))
        self.weights = list(_tensors(self._values))
        self.locals = [local(weight) for weight in self.weights]
        self.versioned = [weight for weight in self.locals if not weight.is_inference()]
        recorders = {_recorder_of(hook) for hooks in self._hooks for hook in hooks.values() if not is_exchange(hook)}
        self.recorders = [recorder for recorder in recorders if recorder]
        self.obstacle = self._find_obstacle(random, recorders)

    def _find_obstacle(self, random: list[nn.Module], recorders: set[Any]) -> str | None:
        if None in recorders:
            return "a module inside it has a hook"
        if any(each.training for each in random):
            return "it is in training mode, and has dropout or noise"
        return next(filter(None, map(_obstacle_of, self.locals)), None)

    def is_current(self) -> bool:
        present = map(dict.get, self._tables, self._names)
        return all(map(operator.is_, present, self._values)) and list(map(len, self._hooks)) == self._hook_counts


class Guard:
    """Watches a module and those inside it, whose `forward` a block passes over. `called` ones still run theirs."""

    def __init__(self, module: nn.Module, called: Iterable[nn.Module]) -> None:
        apart = {inner for each in called for inner in each.modules()}
        self._called = list(apart)
        self._modules = [each for each in module.modules() if each not in apart]
        self._shape = self._present_shape()
        self._survey: _Survey | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_survey": None}

    def covered(self) -> list[nn.Module]:
        return self._modules

    def _present_shape(self) -> list[Any]:
        children = [child for each in self._modules for child in each._modules.values()]
        return children + [own_forward(each) for each in self._modules[1:]]

    def _surveyed(self) -> _Survey:
        survey = self._survey
        if survey is None or not survey.is_current():
            survey = _Survey(self._modules)
            if self._present_shape() != self._shape:
                survey.obstacle = "a module inside it was changed after the patch. Patch the model again"
            self._survey = survey
        return survey

    def check(self, arguments: Iterable[Any], is_differentiable: bool) -> None:
        _check_modes()
        survey, tensors = self._surveyed(), list(_tensors(arguments))
        if obstacle := survey.obstacle or next(filter(None, map(_obstacle_of, tensors)), None):
            raise Decline(obstacle)
        for wishes, key in survey.recorders:
            if key in (wishes.get() or ()):
                raise Decline(f"output_{key} is set")
        if not is_differentiable and torch.is_grad_enabled():
            refuse_gradients(*tensors, *survey.weights)
            refuse_gradients(*(weight for each in self._called for weight in each.parameters(recurse=False)))

    def stamp(self) -> tuple[Any, ...]:
        """After a check: changes if a weight is replaced, moved or written."""
        survey = self._survey
        assert survey is not None
        return survey, list(map(torch.Tensor.data_ptr, survey.weights)), [each._version for each in survey.versioned]
