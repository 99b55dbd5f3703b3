"""Softmax attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ..._kernels.flash_attention import decoder_attention
from ..._kernels.flash_decoding import flash_decode
from ..._kernels.kv_cache import widen_span
from ..._kernels.mlp import apply_gate
from ..._kernels.qkv import HeadConfig, prepare_heads, vision_attention
from .._errors import Decline
from .._guard import Guard
from .._paged_cache import is_paged
from .._rules import Builder
from .._shards import local
from .._stock_code import ATTENTIONS, stock_code_of
from . import paged
from .base import FusedModule, refuse_extra_outputs, rows_of, setting_of
from .caches import KeysAndValues, NewKeysAndValues, Slot
from .linear import Linear, keeps_shards, run_together
from .mixer import Mixer, MixerInputs, by_name, cache_in, is_out_of_place
from .norm import RmsNorm
from .static_cache import StaticKeysAndValues, is_static

# The arguments that the fused modules heed, or that count only in implementations which they do not replace.
_KNOWN_OPTIONS = {
    *("hidden_states", "position_embeddings", "attention_mask", "cache", "past_key_values", "is_causal", "use_cache"),
    *("input_ids", "inputs_embeds", "position_ids", "output_attentions", "shared_kv_states", "max_seqlen"),
}


def _options_of(module: nn.Module) -> frozenset[str]:
    """Those of further arguments that could reach the stock code, which passes on whatever it is given."""
    code = stock_code_of(module)
    return frozenset((code.names | code.parameters) - _KNOWN_OPTIONS)


def _check_implementation(config: Any, options: dict[str, Any], unknown: frozenset[str]) -> None:
    implementation = config._attn_implementation
    if is_paged(cache_in(options)):
        implementation, options = paged.plain_call(implementation, options)
    if implementation not in ATTENTIONS:
        raise Decline(f"its attention is {implementation}, and not sdpa or eager")
    for name in unknown.intersection(options):
        if options[name] is not None and options[name] is not False:
            raise Decline(f"it is given '{name}'")
    mask = options.get("attention_mask")
    for each in mask.values() if isinstance(mask, dict) else [mask]:
        if implementation != "sdpa" and isinstance(each, torch.Tensor) and each.dim() == 4 and each.dtype == torch.bool:
            raise Decline("its attention is eager, which adds a mask of bools to the scores")


def rope_table(embeddings: Any, batch: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The cosines and the sines, as [batch, token, channel]."""
    if isinstance(embeddings, torch.Tensor) and embeddings.is_complex():
        embeddings = embeddings.real, embeddings.imag
    if not isinstance(embeddings, tuple) or embeddings[0].dim() != 3:
        raise Decline("its position embeddings are not cosines and sines")
    cos, sin = (each.expand(batch, -1, -1).contiguous() for each in embeddings)
    return cos, sin


def mask_for(mask: Any, batch: int, tokens: int, keys: int, is_saved: bool = False) -> torch.Tensor | None:
    """From the 4-D mask of transformers. If it `is_saved` for a backward pass, layers must share it."""
    if mask is None:
        return None
    if not isinstance(mask, torch.Tensor) or mask.dim() != 4 or mask.shape[1] != 1 or mask.shape[3] != keys:
        raise Decline("its mask is not [batch, 1, queries, keys]")
    if mask.dtype != torch.bool and not mask.is_floating_point():
        raise Decline(f"its mask is {mask.dtype}")
    rows = mask[:, 0].expand(batch, tokens, keys)
    return rows if is_saved else rows.contiguous()


def prefill(
    q: torch.Tensor, kv: Sequence[torch.Tensor], scale: float, inputs: MixerInputs, **softmax: Any
) -> torch.Tensor:
    """`q` and the result are [batch, token, head, channel]. `softmax` may have a `cap` and `sinks`."""
    keys, values = kv
    out = q.new_empty(*q.shape[:3], values.shape[3])
    rounds = inputs.join is not None and q.dtype != torch.float32
    decoder_attention(q, keys, values, out, scale, inputs.is_causal, inputs.mask, rounds=rounds, **softmax)
    return out


def _in_floats(state: Sequence[torch.Tensor], span: tuple[int, int], like: torch.Tensor) -> list[torch.Tensor]:
    """The keys and the values."""
    if len(state) == 2:
        return [buffer[:, :, slice(*span)] for buffer in state]
    return [widen_span(buffer, scales, *span, like) for buffer, scales in zip(state, state[2:])]


class SoftmaxMixer(Mixer):
    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._unknown_options = _options_of(module)

    def __call__(self, hidden_states: torch.Tensor, *args: Any, **options: Any) -> tuple[torch.Tensor, None]:
        return self._call(hidden_states, by_name(self, args, options)), None

    def _check_options(self, options: dict[str, Any]) -> None:
        config = self.module.config
        refuse_extra_outputs(config, options, "output_attentions", "return_shared_kv_states")
        _check_implementation(config, options, self._unknown_options)

    def _cached_shapes(self, batch: int) -> Sequence[Sequence[int]]:
        """The batch, the heads and the width of the keys, and of the values."""
        raise NotImplementedError

    def _reserve_out_of_place(self, cache: Any, batch: int, tokens: int, like: torch.Tensor) -> Slot:
        return NewKeysAndValues(cache, self.module.layer_idx, self._cached_shapes(batch), like, tokens)

    def _prepare(self, x: torch.Tensor, options: dict[str, Any], guard: Guard) -> tuple[Slot, MixerInputs]:
        if not is_paged(cache := cache_in(options)) or is_out_of_place(x, options, guard):
            return super()._prepare(x, options, guard)
        self._check_options(options)
        (pages,) = paged.pages_of(cache, [self.module.layer_idx], x, options)
        return Slot(), MixerInputs(1, x.shape[1], (), *rope_table(options.get("position_embeddings"), 1), pages=pages)

    def _describe(self, slot: Slot, batch: int, tokens: int, options: dict[str, Any]) -> MixerInputs:
        self._check_options(options)
        keys = slot.span[1] - slot.span[0]
        mask = mask_for(slot.trim(options.get("attention_mask")), batch, tokens, keys, slot.join is not None)
        is_causal = options.get("is_causal")
        is_causal = getattr(self.module, "is_causal", True) if is_causal is None else is_causal
        # With no mask, only sdpa hides later tokens.
        is_causal = bool(mask is None and is_causal and self.module.config._attn_implementation == "sdpa")
        if is_causal and 1 < tokens < keys:
            raise Decline("it has no mask, so sdpa would take its tokens for the first ones in the cache")
        cos, sin = rope_table(options.get("position_embeddings"), batch)
        return MixerInputs(batch, tokens, slot.tensors, cos, sin, mask, is_causal, slot.span, join=slot.join)


class Attention(SoftmaxMixer):
    """Grouped-query attention, with a rotation of the halves of each head's first channels.

    The module has `q_proj`, `k_proj` and `v_proj`, or `qkv_proj`; `o_proj`; and perhaps `q_norm`, `k_norm` and
    `v_norm`. Without `v_proj`, the values come from `k_proj`. Where its code reads them, `use_rope` turns the
    rotation off, `attn_logit_softcapping` caps the scores, and `sinks` has a further score for each head.

    Args:
        gated: each head of `q_proj` is followed by the gate of its result.
        norms_span_heads: `q_norm` and `k_norm` take all heads together.
        window_in_config: `sliding_window` is an attribute of the config, and not of the module.
        may_average: `kv_head_mean` applies, if the layer has a window.
        table_by_pair: the RoPE table has an entry for each pair of channels, and not for each channel.
    """

    def __init__(
        self,
        module: nn.Module,
        builder: Builder,
        *,
        gated: bool = False,
        norms_span_heads: bool = False,
        window_in_config: bool = False,
        may_average: bool = False,
        table_by_pair: bool = False,
    ) -> None:
        super().__init__(module, builder)
        if getattr(module.config, "num_kv_shared_layers", 0) and (
            module.is_kv_shared_layer or module.store_full_length_kv
        ):
            raise Decline("it shares its keys and values with other layers")
        self._gated, self._norms_span_heads = gated, norms_span_heads
        self._window = getattr(module.config if window_in_config else module, "sliding_window", None)
        names = ["qkv_proj"] if self._has("qkv_proj") else ["q_proj", "k_proj", "v_proj"][: 2 + self._has("v_proj")]
        self._inputs = [self._part(name, Linear) for name in names]
        self._output = self._part("o_proj", Linear)
        self._norms = [self._optional_part(name, RmsNorm) for name in ("q_norm", "k_norm", "v_norm")]
        if self._norms[2] and self._norms[2]._gain is not None:
            raise Decline("its 'v_norm' has weights")
        self._joins = len(names) == 1 or norms_span_heads or not keeps_shards(self._output, *self._inputs)
        shard = None if self._joins else self._output._shard
        self._query_width = shard.length if shard else self._output._inputs
        self._key_heads, rest = divmod(self._query_width, module.head_dim * module.num_key_value_groups)
        if rest:
            raise Decline("its heads are not shared evenly between the ranks")
        self._require_fitting_heads()
        self._mean_heads = builder._head_mean_for(self._key_heads) if may_average and self._window else 1
        self._is_cache_int8 = builder._take_cache_format() == "int8"
        self._channels_per_entry = (1 + table_by_pair) * bool(setting_of(module, "use_rope", True))
        cap = setting_of(module, "attn_logit_softcapping")
        self._cap, self._has_sinks = None if cap is None else float(cap), self._has("sinks")
        if self._has_sinks and local(self._take("sinks")).shape != (self._query_width // module.head_dim,):
            raise Decline("it does not have one sink for each head")
        if (self._has_sinks or self._cap is not None) and module.config._attn_implementation == "sdpa":
            raise Decline("its attention is sdpa, which has neither sinks nor a soft cap")

    def _require_fitting_heads(self) -> None:
        module, queries = self.module, self._output._inputs
        keys, widths = queries // module.num_key_value_groups, [layer._outputs for layer in self._inputs]
        if len(widths) == 1:
            stated = module.config.num_attention_heads, getattr(module, "num_key_value_heads", keys // module.head_dim)
            fits = widths == [queries + 2 * keys] and [each * module.head_dim for each in stated] == [queries, keys]
        else:
            fits = widths == [queries * (1 + self._gated), keys, keys][: len(widths)]
        spans = (queries, keys, keys) if self._norms_span_heads else [module.head_dim] * 3
        gains = ((norm._gain, span) for norm, span in zip(self._norms, spans) if norm and norm._gain is not None)
        if not fits or any(len(gain) != span for gain, span in gains):
            raise Decline("its heads do not fit its weights")

    def _cached_shapes(self, batch: int) -> Sequence[Sequence[int]]:
        return ((batch, self._key_heads // self._mean_heads, self.module.head_dim),) * 2

    def _reserve(self, cache: Any, batch: int, tokens: int, like: torch.Tensor, *, windowed: bool = False) -> Slot:
        window = self._window if windowed else None
        given = cache, self.module.layer_idx, self._cached_shapes(batch), like, tokens, window
        return StaticKeysAndValues(*given) if is_static(cache) else KeysAndValues(*given, self._is_cache_int8)

    def _project(self, x: torch.Tensor, before: RmsNorm | None) -> list[torch.Tensor]:
        parts = run_together(self._inputs, x, before, self._joins)
        if len(parts) == 1:
            return list(parts[0].split([self._query_width, *[self._key_heads * self.module.head_dim] * 2], 1))
        parts = [*parts[:2], parts[-1]]
        if self._norms_span_heads:
            return [norm._run(part) if norm else part for norm, part in zip(self._norms, parts)]
        return parts

    def _run(self, x: torch.Tensor, inputs: MixerInputs, residual: torch.Tensor | None = None) -> torch.Tensor:
        return self._run_after(None, x, inputs, residual)

    def _run_after(
        self, norm: RmsNorm | None, x: torch.Tensor, inputs: MixerInputs, residual: torch.Tensor | None = None
    ) -> torch.Tensor:
        q, k, v = (part.view(inputs.batch, inputs.tokens, -1) for part in self._project(x, norm))
        q_norm, k_norm, v_norm = [None] * 3 if self._norms_span_heads else self._norms
        q_config, k_config, v_config = (each._config if each else None for each in (q_norm, k_norm, v_norm))
        mean_heads = 1 if inputs.pages else self._mean_heads
        rotated = inputs.cos.shape[2] * self._channels_per_entry if inputs.cos is not None else 0
        config = HeadConfig(q_config, k_config, v_config, self._gated, mean_heads, rotated)
        gains = (each._gain if each else None for each in (q_norm, k_norm))
        state, span = (inputs.pages.new_rows(len(x)), (0, len(x))) if inputs.pages else (inputs.state, inputs.span)
        q, gate = prepare_heads(q, k, v, inputs.cos, inputs.sin, tuple(state), span[1], config, *gains)
        scale = float(self.module.scaling)
        softmax = {"cap": self._cap, "sinks": local(self.module.sinks) if self._has_sinks else None}
        if inputs.pages:
            out = inputs.pages.attend(q[0], state[0], state[1], scale, **softmax)
        elif inputs.join:
            out = prefill(q, inputs.join(*state), scale, inputs, **softmax)
        elif inputs.is_decoding:
            out = flash_decode(q, tuple(state), *span, scale, inputs.mask, **softmax)
        else:
            out = prefill(q, _in_floats(state, span, q), scale, inputs, **softmax)
        out = out.view(len(x), -1)
        return self._output._run(apply_gate(gate.view(len(x), -1), out, "sigmoid") if self._gated else out, residual)


class VisionAttention(FusedModule):
    """The attention of Qwen's vision towers: `qkv`, a rotation, attention within each run of patches, and `proj`."""

    _only_multiplies = True

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._input, self._output = self._part("qkv", Linear), self._part("proj", Linear)
        self._unknown_options = _options_of(module)
        if getattr(module, "num_key_value_groups", 1) != 1 or self._input._outputs % (3 * module.num_heads):
            raise Decline("its heads do not fit its weights")

    def __call__(
        self,
        hidden_states: torch.Tensor,
        cu_seqlens: torch.Tensor,
        position_embeddings: tuple[torch.Tensor, torch.Tensor],
        *_: Any,
        **options: Any,
    ) -> torch.Tensor:
        refuse_extra_outputs(self.module.config, options, "output_attentions")
        _check_implementation(self.module.config, options, self._unknown_options)
        if position_embeddings[0].shape[-1] * 3 * self.module.num_heads != self._input._outputs:
            raise Decline("its position embeddings are not as wide as a head")
        patches = len(hidden_states)
        qkv = self._input._run(rows_of(hidden_states)).view(patches, 3, self.module.num_heads, -1)
        cos, sin = (each.contiguous() for each in position_embeddings)
        out = vision_attention(qkv, cos, sin, cu_seqlens, float(self.module.scaling))
        return self._output._run(out.view(patches, -1))
