"""What all fused modules have in common."""

from __future__ import annotations

import inspect
from typing import Any, TypeVar

import torch
from torch import nn

from .._assumptions import reads
from .._errors import Decline
from .._origins import is_in_library, is_made_by
from .._rules import Block, Builder

_Fused = TypeVar("_Fused", bound="FusedModule")
_NOT_FUSED = "its '{}' cannot be fused, so its parts run one by one"


class FusedModule(Block):
    """A built-in one. It accounts for all that its module holds, so that a variant of a model is not run wrongly.

    Its `_run` is for the fused modules around it. That takes rows, and never declines.
    """

    _is_built_in = True
    _trains = True
    """Whether its own call follows autograd and autocast. One that a user's subclass defines may not."""
    _only_multiplies = False
    """Whether its input goes only to matmuls."""

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._builder = builder
        self._known: set[str] = set()
        self._only_launches = True

    def _check_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        x = args[0] if args else kwargs.get("hidden_states", kwargs.get("input"))
        self._guard.check_dtype(x, self._only_multiplies)

    def _has(self, name: str) -> bool:
        return setting_of(self.module, name) is not None

    def _take(self, name: str) -> Any:
        """A tensor, or a child that the fused module reads for itself."""
        if not self._has(name):
            raise Decline(f"it has no '{name}'")
        self._known.add(name)
        return getattr(self.module, name)

    def _read_directly(self, name: str, *tensors: str) -> None:
        """For a child that has no fused module, and whose work this one does with these tensors of it."""
        child = self._take(name)
        is_expected = not is_in_library(type(self.module)) or is_made_by(type(self.module), type(child))
        if self._builder._rule_for(child) or not is_expected:
            raise Decline(_NOT_FUSED.format(name))
        held = {path for path, _ in (*child.named_parameters(), *child.named_buffers())}
        self._require_known({f"{name}.{path}" for path in held.difference(tensors)})

    def _require_known(self, names: set[str]) -> None:
        if unknown := sorted(names - self._known):
            raise Decline(f"{type(self).__name__} does not know its '{unknown[0]}'")

    def _parameter_names(self) -> list[str]:
        return list(inspect.signature(type(self.module).forward).parameters)[1:]

    def _part(self, name: str, kind: type[_Fused]) -> _Fused:
        return self._fuse_child(self._take(name), name, kind)

    def _optional_part(self, name: str, kind: type[_Fused]) -> _Fused | None:
        return self._part(name, kind) if self._has(name) else None

    def _fuse_child(self, child: nn.Module, name: str, kind: type[_Fused]) -> _Fused:
        fused = self._builder._fused_for(child)
        # A subclass of the user's own has a call of its own, which fusing would pass over.
        if not isinstance(fused, kind) or not fused._is_ours():
            raise Decline(_NOT_FUSED.format(name))
        self._only_launches &= fused._only_launches
        return fused

    def _is_ours(self) -> bool:
        return type(self).__call__.__module__.startswith(__package__)

    def _seal(self) -> None:
        module = self.module
        held = {name for name, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))}
        held |= {name for name, child in module.named_children() if type(child) is not nn.Dropout}
        self._require_known(held)
        for name, child in module.named_children():
            if name not in self._called:
                self._builder._require_stock_inside(child)
        if self._trains and self._is_ours():
            self.differentiable = self._follows_autocast = True
        del self._builder


def setting_of(module: nn.Module, name: str, default: Any = None) -> Any:
    """An attribute that the stock code does not read has no effect."""
    return getattr(module, name, default) if reads(module, name) else default


def takes_only_hidden_states(*args: Any, **kwargs: Any) -> bool:
    """Architectures differ in what they call the parameter."""
    return (len(args), *kwargs) in ((1,), (0, "hidden_states"))


def rows_of(x: torch.Tensor) -> torch.Tensor:
    """Contiguous, so that all callers share one compiled variant."""
    return x.contiguous().view(x.shape[:-1].numel(), x.shape[-1])


def shaped_like(x: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return rows.view(*x.shape[:-1], rows.shape[-1])


def refuse_extra_outputs(config: Any, options: dict[str, Any], *kinds: str) -> None:
    for kind in kinds:
        if options.get(kind, getattr(config, kind, False)):
            raise Decline(f"{kind} is set")
