"""One layer of a decoder."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from .._rules import Builder
from .base import FusedModule, rows_of, shaped_like
from .feed_forward import FeedForward
from .mixer import Mixer, MixerInputs, by_name
from .norm import RmsNorm


class DecoderLayer(FusedModule):
    """`self_attn` or `linear_attn`, then `mlp`. Each follows a norm, and is added to its input.

    With `pre_feedforward_layernorm`, as in Gemma, each is also followed by a norm, and `layer_scalar` scales the whole.
    """

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._mixer = self._part("linear_attn" if self._has("linear_attn") else "self_attn", Mixer)
        self._feed_forward = self._part("mlp", FeedForward)
        names = ["input_layernorm", "post_attention_layernorm"]
        if self._has("pre_feedforward_layernorm"):
            names += ["pre_feedforward_layernorm", "post_feedforward_layernorm"]
            self._known.add("layer_scalar")
        self._norms = [self._part(name, RmsNorm) for name in names]

    def __call__(self, hidden_states: torch.Tensor, *args: Any, **options: Any) -> torch.Tensor:
        slot, inputs = self._mixer._prepare(hidden_states, by_name(self, args, options))
        y = self._run(rows_of(hidden_states), inputs)
        slot.commit()
        return shaped_like(hidden_states, y)

    def _run(self, x: torch.Tensor, inputs: MixerInputs) -> torch.Tensor:
        first, second, *others = self._norms
        if not others:
            x = self._mixer._run_after(first, x, inputs, x)
            return self._feed_forward._run_after(second, x, x)
        x = second._run(self._mixer._run_after(first, x, inputs), x)
        factor = getattr(self.module, "layer_scalar", None)
        return others[1]._run(self._feed_forward._run_after(others[0], x), x, factor)
