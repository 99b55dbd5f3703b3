"""All the layers of a decoder, for one token."""

from __future__ import annotations

import importlib
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .._errors import Decline
from .._guard import refuse_gradients
from .._origins import is_in_library
from .._replay import Replay
from .._rules import Builder
from .._stock_code import stock_code_of
from . import paged
from .attention import SoftmaxMixer, mask_for, rope_table
from .base import FusedModule, refuse_extra_outputs
from .caches import Slot
from .layer import DecoderLayer
from .mixer import MixerInputs, by_name, cache_in
from .norm import RmsNorm
from .paged_step import PagedSteps
from .static_cache import is_static

_INPUTS = {"input_ids", "inputs_embeds", "attention_mask", "position_ids", "cache", "past_key_values"}
_WITHOUT_EFFECT = {"use_cache", "return_dict", "logits_to_keep", "cache_position", "mm_token_type_ids"}


class DecoderStack(FusedModule):
    """`embed_tokens`, `rotary_emb`, `layers` and `norm`. A step of decoding runs all the layers in one native call.

    Other calls take the stock `forward`, whose layers are patched.

    Args:
        result: the name of the class that the stock `forward` returns, in its own Python module.
        rotates_by_layer_type: `rotary_emb` takes a layer's type.
    """

    _called = "embed_tokens", "rotary_emb"

    def __init__(
        self,
        module: nn.Module,
        builder: Builder,
        *,
        result: str = "BaseModelOutputWithPast",
        rotates_by_layer_type: bool = False,
    ) -> None:
        super().__init__(module, builder)
        self._layers = [self._fuse_child(layer, "layers", DecoderLayer) for layer in self._take("layers")]
        self._norm = self._part("norm", RmsNorm)
        for name in self._called:
            self._take(name)
        self._result = getattr(importlib.import_module(type(module).__module__), result)
        self._rotates_by_layer_type = rotates_by_layer_type
        self._types = self._find_types()
        mixers = [layer._mixer for layer in self._layers]
        if type(module.layers) is not nn.ModuleList or [each.module.layer_idx for each in mixers] != [
            *range(len(mixers))
        ]:
            raise Decline("its layers are not numbered in order")
        attentions = [mixer for mixer in mixers if isinstance(mixer, SoftmaxMixer)]
        self._attentions = list({id(each.module.config): each for each in attentions}.values())
        # A graph holds a cache's buffers, so it goes when the cache does. Threads share neither.
        self._replays: weakref.WeakKeyDictionary[Any, Replay] = weakref.WeakKeyDictionary()
        self._paged_steps = PagedSteps()

    def _find_types(self) -> list[str]:
        """The stock code takes a layer's window from the mask for its type, and a step of decoding makes no masks."""
        config, mixers = self.module.config, [layer._mixer for layer in self._layers]
        is_stock, fields = is_in_library(type(self.module)), stock_code_of(self.module).config_fields
        types = getattr(config, "layer_types", None) if "layer_types" in fields or not is_stock else None
        types = list(types or ["full_attention"] * len(mixers))
        if len(types) < len(mixers):
            raise Decline("its config has too few layer_types")
        window = getattr(config, "sliding_window", None) if "sliding_window" in fields else None
        for mixer, kind in zip(mixers, types) if is_stock else ():
            if isinstance(mixer, SoftmaxMixer):
                slides = kind == "sliding_attention" if "layer_types" in fields else window is not None
                fits = mixer._window == window and bool(window) if slides else mixer._window is None
                fits &= kind in ("full_attention", "sliding_attention")
            else:
                fits = kind == "linear_attention"
            if not fits:
                raise Decline("its config and its layers disagree on a window or a type")
        return types

    def _applies(self, input_ids: Any = None, *args: Any, **options: Any) -> bool:
        if paged.is_paged(cache_in(options)):
            return input_ids is not None and not args and options.get("inputs_embeds") is None
        given = options.get("inputs_embeds") if input_ids is None else input_ids
        is_one_token = isinstance(given, torch.Tensor) and given.shape[1:2] == (1,) and len(given) > 0
        is_either = (input_ids is None) != (options.get("inputs_embeds") is None)
        if not is_one_token or not is_either:
            return False
        options = by_name(self, args, options)
        uses_cache = options.get("use_cache")
        # Architectures differ in whether they return a cache that they were told not to use.
        uses_cache = getattr(self.module.config, "use_cache", True) if uses_cache is None else uses_cache
        return bool(uses_cache) and cache_in(options) is not None

    def _check_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """It checks its input once that is embedded."""

    def __call__(self, input_ids: torch.Tensor | None = None, *args: Any, **options: Any) -> Any:
        options = by_name(self, args, options)
        self._check_options(options)
        cache = cache_in(options)
        x = options["inputs_embeds"] if input_ids is None else self.module.embed_tokens(input_ids)
        self._guard.check_tensor(x)
        self._guard.check_dtype(x)
        refuse_gradients(x)
        if paged.is_paged(cache):
            return self._result(last_hidden_state=self._run_paged(x, cache, options)[None])
        mask = options.get("attention_mask")
        says_only_padding = mask is None or (isinstance(mask, torch.Tensor) and mask.dim() == 2)
        slots = [layer._mixer._reserve(cache, len(x), 1, x, windowed=says_only_padding) for layer in self._layers]
        mixer_inputs = self._mixer_inputs(x, slots, int(cache.get_seq_length()), options)
        rows = x[:, 0].contiguous()
        y = self._replay(cache, rows, mixer_inputs) if self._only_launches else self._run(rows, mixer_inputs)
        for slot in slots:
            slot.commit()
        result = self._result(last_hidden_state=y[:, None], cache=cache)
        return result if options.get("return_dict", self.module.config.return_dict) is not False else result.to_tuple()

    def _check_options(self, options: dict[str, Any]) -> None:
        config = self.module.config
        implementation, given = config._attn_implementation, options
        if paged.is_paged(cache_in(options)):
            implementation, given = paged.plain_call(implementation, options)
        refuse_extra_outputs(config, options, "output_hidden_states", "output_attentions", "output_router_logits")
        for name in given.keys() - _INPUTS - _WITHOUT_EFFECT:
            if options[name] is not None and options[name] is not False:
                raise Decline(f"it is given '{name}'")
        if config.num_hidden_layers != len(self._layers) or not getattr(config, "is_causal", True):
            raise Decline("its config leaves out layers, or is not causal")
        if implementation not in ("sdpa", "eager"):
            raise Decline(f"its attention is {implementation}, and not sdpa or eager")
        if self.module.rotary_emb._forward_pre_hooks or self.module.rotary_emb._forward_hooks_with_kwargs:
            raise Decline("a hook looks at the arguments of its 'rotary_emb'")
        for attention in self._attentions:
            attention._check_options(options)

    def _mixer_inputs(
        self, x: torch.Tensor, slots: Sequence[Slot], seen: int, options: dict[str, Any]
    ) -> list[MixerInputs]:
        batch, positions, mask = len(x), options.get("position_ids"), options.get("attention_mask")
        if positions is None:
            positions = torch.tensor([[seen]], device=x.device)
        elif positions.dim() == 3 and len(positions) == 4:
            positions = positions[1:]  # The first row is the position in the text. The others are in space and time.
        if isinstance(mask, torch.Tensor) and mask.dim() == 2:
            mask = mask[:, : seen + 1] if is_static(cache_in(options)) else mask
            if mask.shape != (batch, seen + 1):
                raise Decline("its mask is not as long as the cache")
            mask = None if mask.all() else mask.bool()
            if mask is not None and self.module.config._attn_implementation == "eager":
                # Its masks are floats, under which a token that sees no key attends to them all.
                mask = torch.zeros_like(mask, dtype=x.dtype).masked_fill_(~mask, torch.finfo(x.dtype).min)

        rotations: dict[Any, Any] = {}
        masks: dict[Any, Any] = {}
        mixer_inputs = []
        for layer, kind, slot in zip(self._layers, self._types, slots):
            if layer._mixer._is_recurrent:
                if isinstance(mask, dict) and mask[kind] is not None:
                    raise Decline("its linear attention is given a mask for one token")
                mixer_inputs.append(MixerInputs(batch, 1, slot.tensors))
                continue
            more = (kind,) if self._rotates_by_layer_type else ()
            if more not in rotations:
                rotations[more] = rope_table(self.module.rotary_emb(x, positions, *more), batch)
            keys = slot.tensors[0].shape[2]
            if (kind, keys) not in masks:
                masks[kind, keys] = _last_keys(slot.trim(mask[kind] if isinstance(mask, dict) else mask), batch, keys)
            cos, sin = rotations[more]
            mixer_inputs.append(MixerInputs(batch, 1, slot.tensors, cos, sin, masks[kind, keys]))
        return mixer_inputs

    def _run(self, x: torch.Tensor, mixer_inputs: Sequence[MixerInputs]) -> torch.Tensor:
        for layer, inputs in zip(self._layers, mixer_inputs):
            x = layer._run(x, inputs)
        return self._norm._run(x)

    def _run_paged(self, x: torch.Tensor, cache: Any, options: dict[str, Any]) -> torch.Tensor:
        pages = paged.pages_of(cache, range(len(self._layers)), x, options)
        kinds = [(kind,) if self._rotates_by_layer_type else () for kind in self._types[: len(pages)]]
        tables = {kind: rope_table(self.module.rotary_emb(x, options["position_ids"], *kind), 1) for kind in set(kinds)}
        key = (self._guard.stamp(),) if self._only_launches else None
        return self._paged_steps.run(self._run, x[0].contiguous(), cache, pages, [tables[kind] for kind in kinds], key)

    def _replay(self, cache: Any, x: torch.Tensor, mixer_inputs: Sequence[MixerInputs]) -> torch.Tensor:
        tensors = [x]
        for inputs in mixer_inputs:
            tensors += (*inputs.state, inputs.cos, inputs.sin, inputs.mask)
        replay = self._replays.setdefault(cache, Replay())
        return replay.run(
            lambda: self._run(x, mixer_inputs), tensors, (self._guard.stamp(), x.shape, x.dtype, x.device)
        )


def _last_keys(mask: Any, batch: int, keys: int) -> torch.Tensor | None:
    if isinstance(mask, torch.Tensor) and mask.dim() == 2:
        mask = mask[:, None, None, -keys:]
    return mask_for(mask, batch, 1, keys)
