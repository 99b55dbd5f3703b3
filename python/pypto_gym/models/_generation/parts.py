"""Whether a model's `forward` is nothing but its fused decoder and then its fused head."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import nn

from .._errors import Decline
from .._fused_modules.linear import Linear
from .._fused_modules.stack import DecoderStack
from .._packed_modules import PackedEmbedding
from .._packed_weight import operand_of, rows_in_floats
from .._replacement import Replacement
from .._replay import Replay
from .._requirements import import_transformers
from .._snapshot import ModuleSnapshot, obstacle_of
from .._stock_code import stock_code_of
from .originals import has_original

_PASSED_OVER = "prepare_inputs_for_generation", "_update_model_kwargs_for_generation"


def _is_called_plainly(module: nn.Module) -> bool:
    return not (module._forward_hooks or module._forward_pre_hooks or module._compiled_call_impl)


def _runs_its_class(module: nn.Module) -> bool:
    return _is_called_plainly(module) and "forward" not in vars(module)


def _fused_module_of(module: Any, kind: type) -> Any:
    """The one that a call would reach now."""
    forward = getattr(module, "__dict__", {}).get("forward")
    if not isinstance(forward, Replacement) or not _is_called_plainly(module):
        raise Decline("it is not called through its patch")
    fused: Any = forward.current(module)
    is_of_kind = type(fused) is kind
    if not is_of_kind or not fused._only_launches:
        raise Decline("it does more than launch kernels")
    return fused


def _follows_the_length(rotary: nn.Module) -> bool:
    kinds = getattr(rotary, "rope_type", "dynamic")
    return any(
        "dynamic" in each or each == "longrope" for each in (kinds.values() if isinstance(kinds, dict) else [kinds])
    )


def _only_takes_rows(embedding: nn.Module, has_rounded_copies: bool) -> bool:
    if type(embedding) is nn.Embedding:
        # A launch counts as a write to the weight, which a head that is tied to it would then round again.
        is_plain = embedding.max_norm is None and not has_rounded_copies and not obstacle_of(embedding.weight)
    else:
        is_plain = type(embedding) is PackedEmbedding and embedding.embed_scale is None
        is_plain = is_plain and embedding.weight.operand().order is None
    return is_plain and _runs_its_class(embedding) and not stock_code_of(embedding).replaced


def _require_plain(model: Any, stack: DecoderStack) -> None:
    kind, rotary, mixin = type(model), stack.module.rotary_emb, import_transformers().GenerationMixin
    if not (
        stack._is_adapter
        and kind.__module__ == type(stack.module).__module__ == type(rotary).__module__
        and kind.__name__.endswith("ForCausalLM")
        and getattr(model.config, "final_logit_softcapping", None) is None
        and not _follows_the_length(rotary)
        and all(has_original(model, name, mixin) for name in _PASSED_OVER)
        and all(_runs_its_class(each) and not stock_code_of(each).replaced for each in (model, rotary))
    ):
        raise Decline("it does more than its decoder and its head")


class Surroundings:
    """What a model has around its decoder's layers, for as long as this is current. It holds no decoder.

    Attributes:
        idle_replays: the graph that the last call of `generate` has left for the next, if no thread has it.
    """

    def __init__(self, model: Any, stack: DecoderStack, head: Linear) -> None:
        _require_plain(model, stack)
        self.head = head
        self.is_embedding_in_graph = _only_takes_rows(
            model.model.embed_tokens, bool(model.model.forward.options.weights)
        )
        self._snapshots = [ModuleSnapshot(each, ("model", "lm_head"), False, False) for each in self._watched(model)]
        if obstacle := next((each.obstacle for each in self._snapshots if each.obstacle), None):
            raise Decline(obstacle)
        self.idle_replays: list[Replay] = []

    def _watched(self, model: Any) -> list[nn.Module]:
        children = model._modules["model"]._modules
        return [model, children["rotary_emb"], *([children["embed_tokens"]] if self.is_embedding_in_graph else [])]

    def is_current(self, model: Any, head: Linear) -> bool:
        pairs = zip(self._snapshots, self._watched(model))
        return head is self.head and all(
            _runs_its_class(each) and snapshot.is_current(each) for snapshot, each in pairs
        )


def take_embeddings(embedding: Any, tokens: torch.Tensor) -> torch.Tensor:
    weight = embedding.weight
    return rows_in_floats(operand_of(weight), tokens, weight.shape[1], weight.dtype)


_known: weakref.WeakKeyDictionary[DecoderStack, Surroundings] = weakref.WeakKeyDictionary()


def current_parts(model: Any) -> tuple[DecoderStack, Surroundings]:
    """Declines if the model does anything else. A change to the model gives other objects."""
    stack = _fused_module_of(model._modules.get("model"), DecoderStack)
    head = _fused_module_of(model._modules.get("lm_head"), Linear)
    around = _known.get(stack)
    if around is None or not around.is_current(model, head):
        around = _known[stack] = Surroundings(model, stack, head)
    return stack, around
