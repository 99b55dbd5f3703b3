"""Linear layers, and the weights that they multiply by."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

import pypto

from ..._kernels.linear import add_up, linear, linears, partial_linear
from ..._kernels.operands import Operand
from .. import _rounded_copies
from .._errors import Decline, warn
from .._loss.callers import is_for_a_loss
from .._loss.logits import deferred_logits
from .._modes import autocast_dtype, is_trained, narrowed
from .._packed_weight import PackedWeight, operand_of
from .._rules import Builder
from .._shards import local, shard_of
from .base import FusedModule
from .norm import RmsNorm

_NARROW = {torch.bfloat16: pypto.DT_BF16, torch.float16: pypto.DT_FP16}
_SHARED = "a weight is rounded to {} in every call, which is slow, because another tensor or array shares its memory"


def _tensor_of(module: Any, name: str) -> Any:
    """`getattr` takes a microsecond to find a parameter."""
    parameters = module._parameters
    return parameters[name] if name in parameters else getattr(module, name)


class Weight:
    """A module's matrix, or stack of matrices: as it lies, or rounded as the patch asks.

    One that `is_transposed` is stored as [inputs, outputs]. One that is being trained is never rounded.
    """

    def __init__(self, module: nn.Module, name: str, builder: Builder, *, is_transposed: bool = False) -> None:
        self._module, self._name, self._is_transposed = weakref.ref(module), name, is_transposed
        self._has_warned = False
        held = getattr(module, name)
        self.shard = shard_of(held)
        self._format = None if isinstance(held, PackedWeight) else builder._format_for(module, name, is_transposed)
        if self._format:
            builder._matrices.append((held, self._format, is_transposed))

    def operand(self, bias: torch.Tensor | None = None) -> Operand:
        weight = local(_tensor_of(self._module(), self._name))
        if not self._format or is_trained(weight):
            return operand_of(weight.mT if self._is_transposed else weight, bias)
        copy = _rounded_copies.copy_of(weight, self._format, self._is_transposed)
        if copy is not None:
            return copy if bias is None else copy._replace(bias=bias)
        if not self._has_warned:
            self._has_warned = True
            warn(_SHARED.format(self._format))
        return Operand(weight.mT if self._is_transposed else weight, rounding=self._format, bias=bias)


class Linear(FusedModule):
    """`torch.nn.Linear`, or one whose weight is packed."""

    _is_transposed = False
    _only_multiplies = True

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._known |= {"weight", "bias"}
        shape = module.weight.shape[:: -1 if self._is_transposed else 1]
        if len(shape) != 2 or (module.bias is not None and module.bias.shape != shape[:1]):
            raise Decline("its weight is not a matrix, or its bias is not a vector")
        self._outputs, self._inputs = shape
        self._weight = Weight(module, "weight", builder, is_transposed=self._is_transposed)
        self._shard = self._weight.shard
        self._only_launches = self._shard is None
        self._is_head = module is builder._output_head

    def _stands_alone(self) -> bool:
        """Only the fused module around it knows whether a shard's results are to be joined."""
        return self._shard is None or self._is_head

    def _applies(self, *args: Any, **kwargs: Any) -> bool:
        return len(args) == 1 and not kwargs if args else kwargs.keys() == {"input"}

    def __call__(self, input: torch.Tensor) -> torch.Tensor:
        *outer, width = input.shape  # As `rows_of` and `shaped_like` do, in half the time.
        rows = input.contiguous().view(math.prod(outer), width)
        if self._is_head and self._shard is None and is_for_a_loss():
            return deferred_logits(narrowed(rows), self._operand(len(rows)), outer)
        return self._run(rows).view(*outer, self._outputs)

    def _operand(self, rows: int) -> Operand:
        """The weight and the bias, for one `project` of so many rows. Of a spread layer, only `_run` makes sense."""
        return self._weight.operand(_tensor_of(self._module(), "bias"))

    def _run(self, x: torch.Tensor, residual: torch.Tensor | None = None, *, joins: bool = True) -> torch.Tensor:
        """Unless it `joins`, a layer whose outputs are spread over ranks returns only this rank's."""
        shard = self._shard
        if shard is None:
            return linear(narrowed(x), self._operand(x.shape[0]), residual)
        bias = None if self.module.bias is None else local(self.module.bias)
        if shard.dim == 1:
            own = x if x.shape[1] == shard.length else x[:, shard.first : shard.first + shard.length]
            return add_up(shard.add_up(partial_linear(own, self._weight.operand())), x, bias, residual=residual)
        y = linear(x, self._weight.operand(bias))
        y = shard.join_columns(y, self._outputs) if joins else y
        return y if residual is None else add_up(y, x, residual=residual)


class TransposedLinear(Linear):
    """transformers' `Conv1D`, as in GPT-2, whose weight is [inputs, outputs]."""

    _is_transposed = True

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        if self._shard or module.nf != self._outputs:
            raise Decline("it is spread over the ranks, or its 'nf' does not fit its weight")


def run_together(layers: Sequence[Linear], x: torch.Tensor, norm: RmsNorm | None, joins: bool) -> list[torch.Tensor]:
    """Each layer's result for `x`, after the norm."""
    if any(layer._shard for layer in layers):
        x = norm._run(x) if norm else x
        return [layer._run(x, joins=joins) for layer in layers]
    operands, before = [layer._operand(x.shape[0]) for layer in layers], norm._arguments() if norm else (None, None)
    return list(linears(x, operands, *before, _NARROW.get(autocast_dtype(x))))


def keeps_shards(last: Linear, *first: Linear | None) -> bool:
    """Whether each rank takes its own outputs of the `first` layers through to its own inputs of the `last`."""
    dims = [each._shard and each._shard.dim for each in (last, *first) if each is not None]
    return dims[0] == 1 and set(dims[1:]) == {0}


class PatchEmbedding(FusedModule):
    """A convolution whose one window is a whole patch of an image, and which is thus a linear layer."""

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._read_directly("proj", "weight", "bias")

    def _check_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """It casts its input."""

    def __call__(self, hidden_states: torch.Tensor) -> torch.Tensor:
        weight = self.module.proj.weight.flatten(1)
        patches = hidden_states.to(weight.dtype).reshape(-1, weight.shape[1])
        return linear(narrowed(patches), Operand(weight, bias=self.module.proj.bias))
