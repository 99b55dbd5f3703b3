"""What all blocks have in common."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import nn

from .._errors import Decline
from .._guard import Guard

if TYPE_CHECKING:
    from .._rules import Builder

_Block = TypeVar("_Block", bound="FusedBlock")
_NOT_FUSED = "its '{}' cannot be fused, so its parts run one by one"


class Block:
    """Stands in for one module. A subclass defines `__call__`, with the parameters of the module's `forward`.

    Its constructor and its call may raise `Decline`. Calls that need gradients never reach it, unless it is
    `differentiable`.
    """

    differentiable = False

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        self.module = module

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _applies(self, *args: Any, **kwargs: Any) -> bool:
        """If not, the stock code runs, and that is no fallback."""
        return True

    def _stands_alone(self) -> bool:
        """If not, it serves only as a part of other blocks."""
        return True

    def _seal(self) -> None:
        self._guard = Guard(self.module, ())


class FusedBlock(Block):
    """A block of our own. It accounts for all that its module holds, so that a variant of a model is not run wrongly.

    Its `_run` is for the blocks around it. That takes rows, and never declines.
    """

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._builder = builder
        self._known: set[str] = set()
        self._called: list[nn.Module] = []
        self._only_launches = True

    def _has(self, name: str) -> bool:
        return getattr(self.module, name, None) is not None

    def _take(self, name: str) -> Any:
        """A tensor, or a child that the block reads for itself."""
        if not self._has(name):
            raise Decline(f"it has no '{name}'")
        self._known.add(name)
        return getattr(self.module, name)

    def _read_directly(self, name: str, *tensors: str) -> None:
        """For a child that has no block, and whose work this one does with these tensors of it."""
        child = self._take(name)
        if self._builder._rule_for(child) or self._builder._is_wrapped(child):
            raise Decline(_NOT_FUSED.format(name))
        held = {path for path, _ in (*child.named_parameters(), *child.named_buffers())}
        self._require_known({f"{name}.{path}" for path in held.difference(tensors)})

    def _require_known(self, names: set[str]) -> None:
        if unknown := sorted(names - self._known):
            raise Decline(f"{type(self).__name__} does not know its '{unknown[0]}'")

    def _parameter_names(self) -> list[str]:
        return list(inspect.signature(type(self.module).forward).parameters)[1:]

    def _part(self, name: str, kind: type[_Block]) -> _Block:
        return self._block_of(self._take(name), name, kind)

    def _optional_part(self, name: str, kind: type[_Block]) -> _Block | None:
        return self._part(name, kind) if self._has(name) else None

    def _block_of(self, child: nn.Module, name: str, kind: type[_Block]) -> _Block:
        block = self._builder._block_for(child)
        # A subclass of the user's own has a call of its own, which fusing would pass over.
        if not isinstance(block, kind) or not block._is_ours():
            raise Decline(_NOT_FUSED.format(name))
        self._only_launches &= block._only_launches
        return block

    def _is_ours(self) -> bool:
        return type(self).__call__.__module__.startswith(__package__)

    def _seal(self) -> None:
        module = self.module
        held = {name for name, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))}
        held |= {name for name, child in module.named_children() if not isinstance(child, nn.Dropout)}
        self._require_known(held)
        del self._builder
        self._guard = Guard(module, self._called)


def rows_of(x: torch.Tensor) -> torch.Tensor:
    """Contiguous, so that all callers share one compiled variant."""
    return x.contiguous().view(x.shape[:-1].numel(), x.shape[-1])


def shaped_like(x: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return rows.view(*x.shape[:-1], rows.shape[-1])


def refuse_extra_outputs(config: Any, options: dict[str, Any], *kinds: str) -> None:
    for kind in kinds:
        if options.get(kind, getattr(config, kind, False)):
            raise Decline(f"{kind} is set")
