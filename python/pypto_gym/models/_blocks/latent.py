"""DeepSeek's multi-head latent attention."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .._errors import Decline
from .._kernels import attention, latent
from .._shards import local
from .attention import SoftmaxMixer
from .caches import KeysAndValues, Slot
from .linear import Linear, keeps_shards
from .mixer import Setting
from .norm import RmsNorm

if TYPE_CHECKING:
    from .._rules import Builder


class LatentAttention(SoftmaxMixer):
    """Attention whose cache holds a latent and a rotary key for each token, as in DeepSeek-V2."""

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._narrowing = None
        if self._has("q_a_proj"):
            self._narrowing = self._part("q_a_proj", Linear), self._part("q_a_layernorm", RmsNorm)
        self._queries = self._part("q_b_proj" if self._narrowing else "q_proj", Linear)
        self._latents, self._norm = self._part("kv_a_proj_with_mqa", Linear), self._part("kv_a_layernorm", RmsNorm)
        spread, self._output = self._part("kv_b_proj", Linear), self._part("o_proj", Linear)
        self._joins = not keeps_shards(self._output, self._queries, spread)
        if spread.module.bias is not None or (self._joins and spread._shard):
            raise Decline("its 'kv_b_proj' cannot be applied to the queries")

    def _reserve(self, cache: Any, batch: int, tokens: int, like: torch.Tensor, *, windowed: bool = False) -> Slot:
        module = self.module
        shapes = (batch, 1, module.kv_lora_rank), (batch, 1, module.qk_rope_head_dim)
        return KeysAndValues(cache, module.layer_idx, shapes, like, tokens)

    def _run(self, x: torch.Tensor, setting: Setting, residual: torch.Tensor | None = None) -> torch.Tensor:
        module, rows = self.module, (setting.batch, setting.tokens)
        narrow = self._narrowing[1]._run(self._narrowing[0]._run(x)) if self._narrowing else x
        q = self._queries._run(narrow, joins=self._joins).view(*rows, -1, module.qk_head_dim)
        kv = self._latents._run(x).view(*rows, -1)
        gain, eps = self._norm._gain, self._norm._style.eps
        q = latent.prepare_latents(q, kv, setting.cos, setting.sin, *setting.state, gain, eps)
        spread = local(module.kv_b_proj.weight).view(q.shape[2], -1, module.kv_lora_rank)
        scale = float(module.scaling)
        if setting.tokens == 1:
            mixed = latent.attend_to_latents(q, *setting.state, spread, scale, setting.mask)
        else:
            keys, values = latent.spread_latents(*setting.state, spread, module.qk_nope_head_dim)
            mixed = attention.attend_many(q, keys, values, scale, setting.is_causal, setting.mask)
        return self._output._run(mixed.view(len(x), -1), residual)
