"""DeepSeek's multi-head latent attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ..._kernels.latent_attention import absorbed_decode, expand_latents, prepare_latents
from ..._kernels.paged_attention import absorb_queries, expand_results
from .._errors import Decline
from .._modes import narrowed
from .._rules import Builder
from .._shards import local
from .attention import SoftmaxMixer, prefill
from .caches import KeysAndValues, Slot
from .linear import Linear, keeps_shards
from .mixer import MixerInputs
from .norm import RmsNorm
from .static_cache import StaticKeysAndValues, is_static


class LatentAttention(SoftmaxMixer):
    """Attention whose cache holds a latent and a rotary key for each token, as in DeepSeek-V2."""

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._q_down = None
        if self._has("q_a_proj"):
            self._q_down = self._part("q_a_proj", Linear), self._part("q_a_layernorm", RmsNorm)
        self._queries = self._part("q_b_proj" if self._q_down else "q_proj", Linear)
        self._latents, self._norm = self._part("kv_a_proj_with_mqa", Linear), self._part("kv_a_layernorm", RmsNorm)
        kv_up, self._output = self._part("kv_b_proj", Linear), self._part("o_proj", Linear)
        self._joins = not keeps_shards(self._output, self._queries, kv_up)
        if type(kv_up) is not Linear or kv_up.module.bias is not None or (self._joins and kv_up._shard):
            raise Decline("its 'kv_b_proj' cannot be applied to the queries")

    def _cached_shapes(self, batch: int) -> Sequence[Sequence[int]]:
        return (batch, 1, self.module.kv_lora_rank), (batch, 1, self.module.qk_rope_head_dim)

    def _reserve(self, cache: Any, batch: int, tokens: int, like: torch.Tensor, *, windowed: bool = False) -> Slot:
        kind = StaticKeysAndValues if is_static(cache) else KeysAndValues
        return kind(cache, self.module.layer_idx, self._cached_shapes(batch), like, tokens)

    def _run(self, x: torch.Tensor, inputs: MixerInputs, residual: torch.Tensor | None = None) -> torch.Tensor:
        module, rows, x = self.module, (inputs.batch, inputs.tokens), narrowed(x)
        q_latent = self._q_down[1]._run(self._q_down[0]._run(x)) if self._q_down else x
        q = self._queries._run(q_latent, joins=self._joins).view(*rows, -1, module.qk_head_dim)
        kv = self._latents._run(x).view(*rows, -1)
        gain, eps = self._norm._gain, self._norm._config.eps
        state, (start, end) = inputs.state, (0, len(x)) if inputs.pages else inputs.span
        if inputs.pages:
            keys = inputs.pages.new_rows(len(x))[0]
            state = keys.split([module.kv_lora_rank, module.qk_rope_head_dim], 3)
        q = prepare_latents(q, kv, inputs.cos, inputs.sin, *state, end, gain, eps)
        kv_up = local(module.kv_b_proj.weight).view(q.shape[2], -1, module.kv_lora_rank)
        scale = float(module.scaling)
        if inputs.pages:
            mixed = inputs.pages.attend(absorb_queries(q[0], kv_up, module.qk_nope_head_dim), keys, state[0], scale)
            out = expand_results(mixed, kv_up, module.qk_nope_head_dim)
        elif inputs.join:
            out = prefill(
                q, expand_latents(*inputs.join(*state), narrowed(kv_up), module.qk_nope_head_dim), scale, inputs
            )
        elif inputs.is_decoding:
            out = absorbed_decode(q, *state, start, end, kv_up, scale, inputs.mask)
        else:
            expanded = expand_latents(*(each[:, :, start:end] for each in state), kv_up, module.qk_nope_head_dim)
            out = prefill(q, expanded, scale, inputs)
        return self._output._run(out.view(len(x), -1), residual)
