"""All the layers of a decoder, for a call that adds to a cache."""

from __future__ import annotations

import importlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from .._errors import Decline
from .._guard import refuse_gradients
from .._modes import is_any_autocast_on, needs_gradients
from .._origins import is_in_library
from .._paged_cache import is_paged
from .._replay import Replay, Replays
from .._rules import Builder
from .._stock_code import stock_code_of
from . import paged
from .attention import SoftmaxMixer, mask_for, rope_table
from .base import FusedModule, refuse_extra_outputs, rows_of, setting_of
from .layer import DecoderLayer
from .mixer import FEW_TOKENS, MixerInputs, by_name, cache_in
from .norm import RmsNorm
from .paged_step import PagedSteps
from .static_cache import is_static
from .step import Rotation, Step

_INPUTS = {"input_ids", "inputs_embeds", "attention_mask", "position_ids", "cache", "past_key_values"}
_WITHOUT_EFFECT = {"use_cache", "return_dict", "logits_to_keep", "cache_position", "mm_token_type_ids"}


class DecoderStack(FusedModule):
    """`embed_tokens`, `rotary_emb`, `layers` and `norm`. A step of decoding runs all the layers in one native call.

    Calls with no cache, with gradients or autocast, or with several tokens and more than padding to heed, take the
    stock `forward`, whose layers are patched. Where its code reads it, `embedding_multiplier` scales the input.

    Args:
        result: the name of the class that the stock `forward` returns, in its own Python module.
        rotates_by_layer_type: `rotary_emb` takes a layer's type.
    """

    _called = "embed_tokens", "rotary_emb"
    _trains = False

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
        self._multiplier = float(setting_of(module, "embedding_multiplier", 1.0))
        may_look_ahead = "use_bidirectional_attention" in stock_code_of(module).config_fields
        if may_look_ahead and getattr(module.config, "use_bidirectional_attention", None):
            raise Decline("its attention is bidirectional, so it has no steps of decoding")
        self._types = self._find_types()
        self._mixers = mixers = [layer._mixer for layer in self._layers]
        indices = [each.module.layer_idx for each in mixers]
        if type(module.layers) is not nn.ModuleList or indices != list(range(len(mixers))):
            raise Decline("its layers are not numbered in order")
        attentions = [mixer for mixer in mixers if isinstance(mixer, SoftmaxMixer)]
        self._attentions = list({id(each.module.config): each for each in attentions}.values())
        self._is_recurrent = len(attentions) < len(mixers)
        self._is_causal = all(getattr(each.module, "is_causal", True) for each in attentions)
        # A graph holds a cache's buffers, so it goes when the cache does. Threads share neither.
        self._replays: weakref.WeakKeyDictionary[Any, Replays] = weakref.WeakKeyDictionary()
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
        if is_any_autocast_on() or (
            torch.is_grad_enabled() and needs_gradients(args, options, *self.module.parameters())
        ):
            return False
        if is_paged(cache_in(options)):
            return input_ids is not None and not args and options.get("inputs_embeds") is None
        given: Any = options.get("inputs_embeds") if input_ids is None else input_ids
        is_batch = isinstance(given, torch.Tensor) and given.dim() == 2 + (input_ids is None) and given.numel() > 0
        is_either = (input_ids is None) != (options.get("inputs_embeds") is None)
        if not is_batch or not is_either:
            return False
        options = by_name(self, args, options)
        uses_cache = options.get("use_cache")
        # Architectures differ in whether they return a cache that they were told not to use.
        uses_cache = getattr(self.module.config, "use_cache", True) if uses_cache is None else uses_cache
        if not uses_cache or cache_in(options) is None:
            return False
        return bool(given.shape[1] == 1 or self._takes_several(len(given), given.shape[1], options))

    def _takes_several(self, batch: int, tokens: int, options: dict[str, Any]) -> bool:
        cache, mask = cache_in(options), options.get("attention_mask")
        if type(cache).__name__ != "DynamicCache" or not self._is_causal or options.get("is_causal") is not None:
            return False
        try:
            self._check_options(options)
        except Decline:
            return False
        is_padding = isinstance(mask, torch.Tensor) and mask.shape == (batch, cache.get_seq_length() + tokens)
        return mask is None or (is_padding and not self._is_recurrent)

    def _check_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """It checks its input once that is embedded."""

    def __call__(self, input_ids: torch.Tensor | None = None, *args: Any, **options: Any) -> Any:
        options = by_name(self, args, options)
        self._check_options(options)
        cache = cache_in(options)
        x = options["inputs_embeds"] if input_ids is None else self.module.embed_tokens(input_ids)
        x = self._input_from(x)
        if is_paged(cache):
            return self._result(last_hidden_state=self._run_paged(x, cache, options)[None])
        y = self._run_call(x, cache, options)
        result = self._result(last_hidden_state=y.view(x.shape), cache=cache)
        return result if options.get("return_dict", self.module.config.return_dict) is not False else result.to_tuple()

    def _input_from(self, embedded: torch.Tensor) -> torch.Tensor:
        self._guard.check_tensor(embedded)
        self._guard.check_dtype(embedded)
        refuse_gradients(embedded)
        return embedded if self._multiplier == 1 else embedded * self._multiplier

    def _check_options(self, options: dict[str, Any]) -> None:
        config = self.module.config
        implementation, given = config._attn_implementation, options
        if is_paged(cache_in(options)):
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

    def _run_call(self, x: torch.Tensor, cache: Any, options: dict[str, Any]) -> torch.Tensor:
        (batch, tokens, _), seen = x.shape, int(cache.get_seq_length())
        positions, mask = options.get("position_ids"), options.get("attention_mask")
        says_only_padding = mask is None or (isinstance(mask, torch.Tensor) and mask.dim() == 2)
        step = self._begin(cache, x, says_only_padding)
        if says_only_padding:
            mask = mask[:, : seen + tokens] if mask is not None and is_static(cache) else mask
            masks = step.masks(self._padding_of(mask, (batch, seen + tokens), x.dtype))
        else:
            masks = self._given_masks(step, mask)
        if positions is None:
            positions = torch.arange(seen, seen + tokens, device=x.device)[None]
        elif positions.dim() == 3 and len(positions) == 4:
            positions = positions[1:]  # The first row is the position in the text. The others are in space and time.
        rotations, rows = self._rotations(x, positions, [group.kind for group in step.groups]), rows_of(x)
        if self._only_launches and tokens <= (1 if self._is_recurrent else FEW_TOKENS):
            replay = self._replays.setdefault(cache, Replays()).get(x.shape, step.state)
            y = self._replay(replay, step, lambda layers: layers(rows), [rows], rotations, masks).clone()
        else:
            y = self._run(rows, step.mixer_inputs(rotations, masks, step.spans()))
        step.taken += 1
        step.commit()
        return y

    def _begin(self, cache: Any, x: torch.Tensor, windowed: bool = True) -> Step:
        return Step(self._mixers, self._types, cache, x, windowed)

    def _padding_of(self, mask: torch.Tensor | None, shape: tuple[int, int], dtype: torch.dtype) -> torch.Tensor | None:
        """None if no token is padding."""
        if mask is not None and mask.shape != shape:
            raise Decline("its mask is not as long as the cache")
        if mask is None or mask.all():
            return None
        if self.module.config._attn_implementation != "eager":
            return mask.bool()
        # Its masks are floats, under which a token that sees no key attends to them all.
        return torch.zeros_like(mask, dtype=dtype).masked_fill_(~mask.bool(), torch.finfo(dtype).min)

    def _given_masks(self, step: Step, given: Any) -> list[torch.Tensor | None]:
        """For one token, from a mask of four dims or from a mask for each type of layer."""
        if isinstance(given, dict) and self._is_recurrent and given["linear_attention"] is not None:
            raise Decline("its linear attention is given a mask for one token")
        masks = []
        for kind, _, slot in step.groups:
            mask, keys = slot.trim(given[kind] if isinstance(given, dict) else given), slot.span[1] - slot.span[0]
            if isinstance(mask, torch.Tensor) and mask.dim() == 2:
                mask = mask[:, None, None, -keys:]
            masks.append(mask_for(mask, step.batch, 1, keys))
        return masks

    def _rotations(self, x: torch.Tensor, positions: torch.Tensor, kinds: Sequence[str]) -> list[Rotation]:
        """The RoPE table for each of these types of layer."""
        options = [(kind,) if self._rotates_by_layer_type else () for kind in kinds]
        rotary = self.module.rotary_emb
        tables = {each: rope_table(rotary(x, positions, *each), len(x)) for each in dict.fromkeys(options)}
        refuse_gradients(*(each for table in tables.values() for each in table))
        return [tables[each] for each in options]

    def _run(self, x: torch.Tensor, mixer_inputs: Sequence[MixerInputs]) -> torch.Tensor:
        for layer, inputs in zip(self._layers, mixer_inputs):
            x = layer._run(x, inputs)
        return self._norm._run(x)

    def _run_paged(self, x: torch.Tensor, cache: Any, options: dict[str, Any]) -> torch.Tensor:
        pages = paged.pages_of(cache, range(len(self._layers)), x, options)
        rotations = self._rotations(x, options["position_ids"], self._types[: len(pages)])
        key = (self._guard.stamp(),) if self._only_launches else None
        return self._paged_steps.run(self._run, x[0].contiguous(), cache, pages, rotations, key)

    def _replay(
        self,
        replay: Replay,
        step: Step,
        around: Callable[[Callable[[torch.Tensor], torch.Tensor]], torch.Tensor],
        tensors: Sequence[torch.Tensor | None],
        rotations: Sequence[Rotation],
        masks: Sequence[torch.Tensor | None],
        key: Any = None,
    ) -> torch.Tensor:
        """Replays what `around` launches, given a function that runs the layers. The next replay overwrites the result.

        Of what `around` uses, only `tensors` change while `key` stays equal.
        """

        def launch(*spans: Any) -> torch.Tensor:
            return around(lambda x: self._run(x, step.mixer_inputs(rotations, masks, spans)))

        changing = [*tensors, *masks, *(each for table in rotations for each in table)]
        return replay.run_in_place(
            launch, changing, (key, self._guard.stamp(), step.group_numbers), step.spans(), step.state
        )
