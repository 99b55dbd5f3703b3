"""One layer of a decoder."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from ..._kernels.multipliers import add_multiple
from .._errors import Decline
from .._rules import Builder
from .base import FusedModule, rows_of, setting_of, shaped_like
from .feed_forward import FeedForward
from .mixer import Mixer, MixerInputs, by_name
from .norm import RmsNorm


class DecoderLayer(FusedModule):
    """`self_attn` or `linear_attn`, then `mlp`. Each follows a norm, and is added to its input.

    With `post_feedforward_layernorm`, a norm follows each as well, as in Gemma, or instead, as in OLMo 2. Then
    `layer_scalar` may scale the whole. Otherwise `residual_multiplier` may scale what is added, as in Granite.
    """

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._mixer = self._part("linear_attn" if self._has("linear_attn") else "self_attn", Mixer)
        self._feed_forward = self._part("mlp", FeedForward)
        self._before: list[RmsNorm | None] = [None, None]
        self._after: list[RmsNorm] = []
        self._is_scaled, self._multiplier = False, float(setting_of(module, "residual_multiplier", 1.0))
        if not self._has("post_feedforward_layernorm"):
            self._before = [*self._norms("input_layernorm", "post_attention_layernorm")]
            return
        if self._has("input_layernorm"):
            self._before = [*self._norms("input_layernorm", "pre_feedforward_layernorm")]
        self._after = self._norms("post_attention_layernorm", "post_feedforward_layernorm")
        self._is_scaled = self._has("layer_scalar")
        self._known.add("layer_scalar")
        if self._multiplier != 1:
            raise Decline("it has both a 'residual_multiplier' and norms after its parts")

    def _norms(self, *names: str) -> list[RmsNorm]:
        return [self._part(name, RmsNorm) for name in names]

    def _applies(self, *args: Any, **kwargs: Any) -> bool:
        """The stock `forward` makes the checkpoint, and calls the fused parts inside it."""
        module = self.module
        return not (module.training and getattr(module, "gradient_checkpointing", False) and torch.is_grad_enabled())

    def __call__(self, hidden_states: torch.Tensor, *args: Any, **options: Any) -> torch.Tensor:
        slot, inputs = self._mixer._prepare(hidden_states, by_name(self, args, options), self._guard)
        y = self._run(rows_of(hidden_states), inputs)
        slot.commit()
        return shaped_like(hidden_states, y)

    def _run(self, x: torch.Tensor, inputs: MixerInputs) -> torch.Tensor:
        (first, second), mix, feed = self._before, self._mixer._run_after, self._feed_forward._run_after
        if self._after:
            x = self._after[0]._run(mix(first, x, inputs), x)
            return self._after[1]._run(feed(second, x), x, self.module.layer_scalar if self._is_scaled else None)
        if self._multiplier != 1:
            x = add_multiple(x, mix(first, x, inputs), self._multiplier)
            return add_multiple(x, feed(second, x), self._multiplier)
        x = mix(first, x, inputs, x)
        return feed(second, x, x)
