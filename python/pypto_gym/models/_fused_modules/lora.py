"""A linear layer that PEFT has wrapped for LoRA."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from ..._kernels.operands import LowRank, Operand
from .._errors import Decline
from .._rules import Builder
from .base import FusedModule
from .linear import Linear

_TABLES = {"lora_A", "lora_B", "lora_dropout", "lora_embedding_A", "lora_embedding_B", "lora_magnitude_vector"}


class LoraLinear(Linear):
    """The kernel that multiplies by the base layer's weight also adds the updates of the active adapters."""

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        FusedModule.__init__(self, module, builder)  # The weight is the base layer's.
        self._base = base = self._part("base_layer", Linear)
        self._outputs, self._inputs, self._shard = base._outputs, base._inputs, None
        if base._shard:
            raise Decline("its base layer is spread over the ranks")
        self._is_head = module is builder._output_head
        self._known |= _TABLES
        self._updates = [self._update_of(name) for name in self._names_in_force()]
        self._only_launches &= not any(dropout for *_, dropout in self._updates)

    def _names_in_force(self) -> list[str]:
        module = self.module
        if module.disable_adapters and module.merged:
            raise Decline("its adapters are disabled, and its next call takes them out of the weight")
        if module.disable_adapters or module.merged:
            return []
        return [name for name in module.active_adapters if name in module.lora_A]

    def _update_of(self, name: str) -> tuple[nn.Module, nn.Module, float, float]:
        module = self.module
        if name in module.lora_variant:
            raise Decline(f"there is no kernel for {type(module.lora_variant[name]).__name__}")
        down, up, scale = module.lora_A[name], module.lora_B[name], module.scaling[name]
        is_plain = all(type(self._builder._fused_for(each)) is Linear for each in (down, up))
        is_plain = is_plain and type(down) is type(up) is nn.Linear and down.bias is None
        is_plain = is_plain and type(module.lora_dropout[name]) in (nn.Dropout, nn.Identity)
        if not is_plain or not isinstance(scale, int | float):
            raise Decline(f"its adapter '{name}' is not two linear layers and a number")
        rank, dtype = len(down.weight), down.weight.dtype
        if (down.weight.shape, up.weight.shape) != ((rank, self._inputs), (self._outputs, rank)):
            raise Decline(f"its adapter '{name}' does not fit its base layer")
        is_cast = module.cast_input_dtype_enabled or dtype == module.weight.dtype
        if not is_cast or any(each.dtype != dtype for each in up.parameters()):
            raise Decline("its weights differ in dtype")
        dropout = module.lora_dropout[name]
        share = float(getattr(dropout, "p", 0.0)) if dropout.training else 0.0
        if not 0 <= share < 1:
            raise Decline(f"the dropout of its adapter '{name}' is not below 1")
        return down, up, float(scale), share

    def _applies(self, *args: Any, **kwargs: Any) -> bool:
        """A batch that mixes adapters names them in a further argument."""
        return len(args) == 1 and not kwargs

    def _operand(self, rows: int) -> Operand:
        base = self._base._operand(rows)
        updates = (
            LowRank(down.weight, up.weight, up.bias, scale, *(_dropout(rows, down.weight, share) if share else ()))
            for down, up, scale, share in self._updates
        )
        return base._replace(updates=(*base.updates, *updates))


def _dropout(rows: int, down: torch.Tensor, share: float) -> tuple[torch.Tensor, float]:
    """On a CPU, these are the draws that PyTorch's dropout would make."""
    return down.new_empty(rows, down.shape[1], dtype=torch.bool).bernoulli_(1 - share), 1 / (1 - share)
