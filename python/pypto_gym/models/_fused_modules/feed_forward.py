"""The gated feed-forward layer."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from ..._kernels.mlp import apply_gate, glu_linear, project_glu
from .._errors import Decline
from .._modes import autocast_dtype, needs_gradients
from .._rules import Builder
from .base import FusedModule, rows_of, shaped_like, takes_only_hidden_states
from .linear import Linear, keeps_shards, run_together
from .norm import RmsNorm

_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
}


class FeedForward(FusedModule):
    """A fused module that works on each token alone."""

    def _applies(self, *args: Any, **kwargs: Any) -> bool:
        return takes_only_hidden_states(*args, **kwargs)

    def __call__(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return shaped_like(hidden_states, self._run(rows_of(hidden_states)))

    def _run(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        raise NotImplementedError

    def _run_after(self, norm: RmsNorm | None, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        return self._run(norm._run(x) if norm else x, residual)

    def _activation_of(self, function: nn.Module) -> str:
        kind = type(function)
        is_known = kind.__module__.startswith(("torch.", "transformers.")) and kind.__name__ in _ACTIVATIONS
        if not is_known:
            raise Decline(f"there is no kernel for its activation, {kind.__name__}")
        if self._builder._rule_for(function):
            raise Decline("its activation has a rule of its own, so its parts run one by one")
        return _ACTIVATIONS[kind.__name__]


class GatedMlp(FeedForward):
    """`down_proj(act_fn(gate_proj(x)) * up_proj(x))`. The first two layers may be one, `gate_up_proj`."""

    _only_multiplies = True

    def __init__(self, module: nn.Module, builder: Builder, *, activation: str = "act_fn") -> None:
        super().__init__(module, builder)
        self._activation = self._activation_of(self._take(activation))
        names = ["gate_up_proj"] if self._has("gate_up_proj") else ["gate_proj", "up_proj"]
        self._inputs = [self._part(name, Linear) for name in names]
        self._down = self._part("down_proj", Linear)
        self._joins = len(names) == 1 or not keeps_shards(self._down, *self._inputs)
        self._is_spread = any(layer._shard for layer in (*self._inputs, self._down))

    def _is_cut_early(self, norm: RmsNorm | None, x: torch.Tensor) -> bool:
        """Whether its two kernels meet before the activation, so that the backward pass saves only what lies there."""
        if autocast_dtype(x):
            return True
        return torch.is_grad_enabled() and needs_gradients(x, norm and norm._gain, *self.module.parameters())

    def _run(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        return self._run_after(None, x, residual)

    def _run_after(self, norm: RmsNorm | None, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        if self._is_spread:
            both = run_together(self._inputs, x, norm, self._joins)
            gate, up = both if len(both) == 2 else both[0].chunk(2, 1)
            hidden = apply_gate(gate, up, self._activation)
        elif self._is_cut_early(norm, x):
            both = run_together(self._inputs, x, norm, True)
            return glu_linear(both, self._activation, self._down._operand(x.shape[0]), residual)
        else:
            operands = [layer._operand(x.shape[0]) for layer in self._inputs]
            hidden = project_glu(x, operands, self._activation, *(norm._arguments() if norm else ()))
        return self._down._run(hidden, residual)
