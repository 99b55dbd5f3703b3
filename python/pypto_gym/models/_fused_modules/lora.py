"""A linear layer that PEFT has wrapped for LoRA."""

from __future__ import annotations

from typing import Any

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
        self._known |= _TABLES
        self._updates = [self._update_of(name) for name in self._names_in_force()]

    def _names_in_force(self) -> list[str]:
        module = self.module
        if module.disable_adapters and module.merged:
            raise Decline("its adapters are disabled, and its next call takes them out of the weight")
        if module.disable_adapters or module.merged:
            return []
        return [name for name in module.active_adapters if name in module.lora_A]

    def _update_of(self, name: str) -> tuple[nn.Module, nn.Module, float]:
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
        return down, up, float(scale)

    def _applies(self, *args: Any, **kwargs: Any) -> bool:
        """A batch that mixes adapters names them in a further argument."""
        return len(args) == 1 and not kwargs

    def _operand(self) -> Operand:
        base = self._base._operand()
        updates = (LowRank(down.weight, up.weight, up.bias, scale) for down, up, scale in self._updates)
        return base._replace(updates=(*base.updates, *updates))
