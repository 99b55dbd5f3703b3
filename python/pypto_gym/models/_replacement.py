"""The `forward` of a patched module."""

from __future__ import annotations

import inspect
import types
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tilewright import KernelWarning

from ._blocks.base import Block
from ._errors import Decline
from ._report import Report


def _depth_of_the_user() -> int:
    depth, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("pypto_gym", "torch", "transformers"):
        depth, frame = depth + 1, frame.f_back
    return depth


class Replacement:
    """Calls the block, or the stock code if that declines. `displaced` is the instance's own `forward`, if any."""

    def __init__(self, name: str, block: Block, displaced: Callable[..., Any] | None, report: Report) -> None:
        self.name, self.block, self.displaced, self.report = name, block, displaced, report

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The stock code. Under this name it also gives `inspect.signature` its answer."""
        module = self.block.module
        return self.displaced or types.MethodType(type(module).forward, module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        block = self.block
        if not torch.compiler.is_compiling() and block._applies(*args, **kwargs):
            try:
                block._guard.check((*args, *kwargs.values()), block.differentiable)
                return block(*args, **kwargs)
            except Decline as decline:
                self._note(str(decline))
        if self.displaced:
            return self.displaced(*args, **kwargs)
        return type(block.module).forward(block.module, *args, **kwargs)  # In this form, torch.compile can trace it.

    def _note(self, reason: str) -> None:
        fallbacks = self.report.fallbacks
        is_new = (self.name, reason) not in fallbacks and all(reason != known for _, known in list(fallbacks))
        fallbacks[self.name, reason] += 1
        if is_new:
            message = f"{self.name or 'the model'} runs its stock code, because {reason}"
            warnings.warn(message, KernelWarning, _depth_of_the_user())

    def install(self) -> None:
        vars(self.block.module)["forward"] = self

    def remove(self) -> None:
        attributes = vars(self.block.module)
        if self.displaced is None:
            del attributes["forward"]
        else:
            attributes["forward"] = self.displaced


def replacements_in(model: nn.Module) -> list[Replacement]:
    forwards = (vars(module).get("forward") for module in model.modules())
    return [forward for forward in forwards if isinstance(forward, Replacement)]
