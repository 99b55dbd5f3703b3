"""Whether a model's `forward` is nothing but its fused decoder and then its fused head."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import nn

from .._errors import Decline
from .._fused_modules.linear import Linear
from .._fused_modules.lora import LoraLinear
from .._fused_modules.stack import DecoderStack
from .._replacement import Replacement
from .._replay import Replay
from .._requirements import import_transformers
from .._snapshot import ModuleSnapshot
from .._stock_code import stock_code_of
from .ends import LogitsScaling, can_take_embeddings, packed_scale
from .originals import has_original, is_original

# After the prompt, these only pass tokens on to their decoder. Each has further arguments that describe the prompt.
_WITH_TOWERS = {
    "Gemma3ForConditionalGeneration": ("token_type_ids",),
    "Gemma4ForConditionalGeneration": ("mm_token_type_ids", "image_position_ids"),
}
_IMAGES = "pixel_values", "mm_encoder_outputs"
_PLACEHOLDERS = "image_token_id", "video_token_id", "audio_token_id"
_REFILLS_ITS_CACHE = "Phi3ForCausalLM"


def _is_called_plainly(module: nn.Module) -> bool:
    return not (module._forward_hooks or module._forward_pre_hooks or module._compiled_call_impl)


def _runs_its_class(module: nn.Module) -> bool:
    return _is_called_plainly(module) and "forward" not in vars(module)


def _runs_its_own_code(module: nn.Module) -> bool:
    return _runs_its_class(module) and not stock_code_of(module).replaced


def _fused_module_of(module: Any, *kinds: type) -> Any:
    """The one that a call would reach now."""
    forward = getattr(module, "__dict__", {}).get("forward")
    if not isinstance(forward, Replacement) or not _is_called_plainly(module):
        raise Decline("it is not called through its patch")
    fused: Any = forward.current(module)
    is_of_kind = type(fused) in kinds
    if not is_of_kind or not fused._only_launches:
        raise Decline("it does more than launch kernels")
    return fused


def _follows_the_length(rotary: nn.Module) -> bool:
    kinds = getattr(rotary, "rope_type", "dynamic")
    return any(
        "dynamic" in each or each == "longrope" for each in (kinds.values() if isinstance(kinds, dict) else [kinds])
    )


def _path_of(model: Any) -> list[Any]:
    """The model, any module that joins its decoder to a vision tower, and the decoder."""
    inner = model._modules.get("model")
    if type(model).__name__ not in _WITH_TOWERS or inner is None:
        return [model, inner]
    return [model, inner, inner._modules.get("language_model")]


def _require_plain(model: Any, stack: DecoderStack) -> None:
    kind, mixin = type(model), import_transformers().GenerationMixin
    passed_over = *_path_of(model)[:-1], stack.module.rotary_emb
    has_own_inputs = kind.__name__ in (*_WITH_TOWERS, _REFILLS_ITS_CACHE)
    if not (
        stack._is_adapter
        and all(type(each).__module__ == type(stack.module).__module__ for each in passed_over)
        and (kind.__name__.endswith("ForCausalLM") or kind.__name__ in _WITH_TOWERS)
        and has_original(model, "prepare_inputs_for_generation", kind if has_own_inputs else mixin)
        and is_original(mixin, "prepare_inputs_for_generation", mixin.prepare_inputs_for_generation)
        and has_original(model, "_update_model_kwargs_for_generation", mixin)
        and all(map(_runs_its_own_code, passed_over))
    ):
        raise Decline("it does more than its decoder and its head")


def arguments_for_the_prompt(model: Any) -> tuple[str, ...]:
    """Those of `generate` that the model's later steps do not get."""
    return (*_IMAGES, *_WITH_TOWERS[type(model).__name__]) if type(model).__name__ in _WITH_TOWERS else ()


class Surroundings:
    """What a model has around its decoder's layers, for as long as this is current. It holds no decoder.

    Attributes:
        has_fixed_rope: whether a position's row of the RoPE table is the same at every length.
        idle_replays: the graph that the last call of `generate` has left for the next, if no thread has it.
    """

    def __init__(self, model: Any, stack: DecoderStack, head: Linear) -> None:
        _require_plain(model, stack)
        self.head, self.logits_scaling = head, LogitsScaling(model)
        embedding, has_copies = stack.module.embed_tokens, bool(stack.module.forward.options.weights)
        self.is_embedding_in_graph = can_take_embeddings(embedding, has_copies) and _runs_its_own_code(embedding)
        self.embedding_factors = packed_scale(embedding) if self.is_embedding_in_graph else 1.0, stack._multiplier
        self.has_fixed_rope = not _follows_the_length(stack.module.rotary_emb)
        configs = [each.config for each in _path_of(model)[1:-1]]
        self._placeholders = {getattr(config, name, None) for config in configs for name in _PLACEHOLDERS} - {None}
        refills = type(model).__name__ == _REFILLS_ITS_CACHE
        self._last_short_length = getattr(model.config, "original_max_position_embeddings", None) if refills else None
        self._snapshots = [ModuleSnapshot(each, _children_of(each), False, False) for each in self._watched(model)]
        if obstacle := next((each.obstacle for each in self._snapshots if each.obstacle), None):
            raise Decline(obstacle)
        self.idle_replays: list[Replay] = []

    def _watched(self, model: Any) -> list[nn.Module]:
        """A table that follows the length changes its module, which is called for each token."""
        *outer, decoder = _path_of(model)
        names = ["rotary_emb"] * self.has_fixed_rope + ["embed_tokens"] * self.is_embedding_in_graph
        return [*outer, *(decoder._modules[name] for name in names)]

    def is_current(self, model: Any, head: Linear) -> bool:
        pairs = zip(self._snapshots, self._watched(model))
        return (
            head is self.head
            and all(_runs_its_class(each) and snapshot.is_current(each) for snapshot, each in pairs)
            and (self.has_fixed_rope or _runs_its_own_code(_path_of(model)[-1].rotary_emb))
        )

    def require_plain_step(self, length: int, tokens: torch.Tensor) -> None:
        if length - 1 == self._last_short_length:
            raise Decline("at this length it computes its cache again")
        if self._placeholders and not self._placeholders.isdisjoint(tokens.tolist()):
            raise Decline("it has chosen a token that stands for an image")


def _children_of(module: nn.Module) -> tuple[str, ...]:
    """A packed weight is a part of its embedding."""
    return tuple(name for name in module._modules if name != "weight")


_known: weakref.WeakKeyDictionary[DecoderStack, Surroundings] = weakref.WeakKeyDictionary()


def current_parts(model: Any) -> tuple[DecoderStack, Surroundings]:
    """Declines if the model does anything else. A change to the model gives other objects."""
    stack = _fused_module_of(_path_of(model)[-1], DecoderStack)
    head = _fused_module_of(model._modules.get("lm_head"), Linear, LoraLinear)
    around = _known.get(stack)
    if around is None or not around.is_current(model, head):
        around = _known[stack] = Surroundings(model, stack, head)
    return stack, around
