"""Steps of decoding that are one graph each: the embedding, the layers, the head and the choice of a token."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from .._errors import Decline
from .._fused_modules.linear import Linear
from .._fused_modules.stack import DecoderStack
from .._fused_modules.step import Rotation, Step
from .._packed_modules import PackedEmbedding
from .._packed_weight import operand_of, rows_in_floats
from .._replacement import Replacement
from .._requirements import import_transformers
from .._snapshot import ModuleSnapshot, obstacle_of
from .._stock_code import stock_code_of
from .originals import has_original
from .sampler import Sampler

_PASSED_OVER = "prepare_inputs_for_generation", "_update_model_kwargs_for_generation"
_FOLLOWED = {"cache", "attention_mask", "position_ids", "use_cache", "logits_to_keep", "inputs_embeds"}
_POSITIONS_AHEAD = 64


def _is_called_plainly(module: nn.Module) -> bool:
    return not (module._forward_hooks or module._forward_pre_hooks or module._compiled_call_impl)


def _runs_its_class(module: nn.Module) -> bool:
    return _is_called_plainly(module) and "forward" not in vars(module)


def _fused_module_of(module: Any, kind: type) -> Any:
    """The one that a call would reach now."""
    forward = getattr(module, "__dict__", {}).get("forward")
    if not isinstance(forward, Replacement) or not _is_called_plainly(module):
        raise Decline("it is not called through its patch")
    fused = forward.current(module)
    if type(fused) is not kind or not fused._only_launches:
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


class _Parts:
    """A model whose `forward` is known to be its decoder and then its head, for as long as this is current."""

    def __init__(self, model: Any) -> None:
        self.stack: DecoderStack = _fused_module_of(getattr(model, "model", None), DecoderStack)
        self.head: Linear = _fused_module_of(getattr(model, "lm_head", None), Linear)
        rotary, embedding, kind = model.model.rotary_emb, model.model.embed_tokens, type(model)
        is_plain = self.stack._is_adapter and kind.__module__ == type(model.model).__module__
        is_plain &= kind.__name__.endswith("ForCausalLM") and not getattr(model.config, "final_logit_softcapping", None)
        is_plain &= all(has_original(model, name, import_transformers().GenerationMixin) for name in _PASSED_OVER)
        is_plain &= type(rotary).__module__ == kind.__module__ and not _follows_the_length(rotary)
        if not is_plain or not all(
            _runs_its_class(each) and not stock_code_of(each).replaced for each in (model, rotary)
        ):
            raise Decline("it does more than its decoder and its head")
        self.is_embedding_in_graph = _only_takes_rows(embedding, bool(model.model.forward.options.weights))
        called = "model", "lm_head"
        self._snapshots = [ModuleSnapshot(each, called, False, False) for each in self._passed_over(model)]
        if obstacle := next((each.obstacle for each in self._snapshots if each.obstacle), None):
            raise Decline(obstacle)
        self.identity = object()
        """For the keys of graphs, which must not keep the stack alive."""

    def _passed_over(self, model: Any) -> list[nn.Module]:
        decoder = self.stack.module
        return [model, decoder.rotary_emb, *([decoder.embed_tokens] if self.is_embedding_in_graph else [])]

    def is_current(self, model: Any) -> bool:
        children = model._modules
        return (
            _fused_module_of(children.get("model"), DecoderStack) is self.stack
            and _fused_module_of(children.get("lm_head"), Linear) is self.head
            and all(
                _runs_its_class(module) and snapshot.is_current(module)
                for snapshot, module in zip(self._snapshots, self._passed_over(model))
            )
        )

    def embed(self, tokens: torch.Tensor) -> torch.Tensor:
        weight = self.stack.module.embed_tokens.weight
        return rows_in_floats(operand_of(weight), tokens, weight.shape[1], weight.dtype)


_parts: weakref.WeakKeyDictionary[nn.Module, _Parts] = weakref.WeakKeyDictionary()


def forget(model: nn.Module) -> None:
    _parts.pop(model, None)


def _current_parts(model: Any) -> _Parts:
    parts = _parts.get(model)
    if parts is None or not parts.is_current(model):
        parts = _parts[model] = _Parts(model)
    return parts


class _RopeTables:
    """The stock module makes them for many positions at a time, so that they have its bits and cost a step nothing."""

    def __init__(self, stack: DecoderStack, like: torch.Tensor, position: torch.Tensor, kinds: list[str]) -> None:
        tables = stack._rotations(like, position + torch.arange(_POSITIONS_AHEAD, device="cpu"), kinds)
        by_step = [zip(*(each.transpose(0, 1).contiguous()[:, :, None] for each in table)) for table in tables]
        self._steps: Iterator[Any] = zip(*by_step)
        self._frequencies = [(buffer, buffer.clone()) for buffer in stack.module.rotary_emb.buffers()]
        self._kinds, self._left = kinds, _POSITIONS_AHEAD

    def has_more(self, kinds: list[str]) -> bool:
        return self._left > 0 and kinds == self._kinds and all(torch.equal(*pair) for pair in self._frequencies)

    def take(self) -> Sequence[Rotation]:
        self._left -= 1
        return next(self._steps, ())


class Steps:
    """Runs the model on each new token: as one graph where that does what its `forward` would, and else through that.

    The cache and `arguments` learn of the steps that were graphs only from `commit`.
    """

    def __init__(self, model: Any, arguments: dict[str, Any], sampler: Sampler) -> None:
        self._model, self._arguments, self._sampler = model, arguments, sampler
        self._parts: _Parts | None = None
        self._step: Step | None = None
        self._tables: _RopeTables | None = None
        self._padding: torch.Tensor | None = None
        positions, others = arguments.get("position_ids"), (arguments[name] for name in arguments.keys() - _FOLLOWED)
        self._may_be_graphs = (
            type(arguments.get("cache")).__name__ == "DynamicCache"
            and arguments["use_cache"]
            and positions is not None
            and positions.dim() == 2
            and arguments.get("logits_to_keep") == 1
            and all(each is None for each in others)
        )

    def take(self, input_ids: torch.Tensor) -> tuple[torch.Tensor, bool]:
        """The logits, until the next step, and whether the sampler has chosen from them."""
        if self._may_be_graphs:
            try:
                return self._replay(input_ids)
            except Decline:
                self.commit()
                self._tables = None
        model, arguments = self._model, self._arguments
        length = 1 if arguments["use_cache"] else None
        inputs = model.prepare_inputs_for_generation(input_ids, next_sequence_length=length, **arguments)
        outputs = model(**inputs, return_dict=True)
        self._arguments = model._update_model_kwargs_for_generation(outputs, arguments, is_encoder_decoder=False)
        return outputs.logits[:, -1], False

    def commit(self) -> None:
        step, self._step = self._step, None
        if step is not None and step.taken:
            step.commit()
            update = import_transformers().GenerationMixin._update_model_kwargs_for_generation
            self._arguments = update(self._model, {}, self._arguments, num_new_tokens=step.taken)

    @property
    def cache(self) -> Any:
        return self._arguments.get("cache")

    def _replay(self, input_ids: torch.Tensor) -> tuple[torch.Tensor, bool]:
        parts, sampler = _current_parts(self._model), self._sampler
        if parts is not self._parts:
            self.commit()
            self._parts, self._tables = parts, None
        if self._step is not None and self._step.taken > self._step.room:
            self.commit()
        x = None if parts.is_embedding_in_graph else self._embed(parts.stack)
        step = self._step = self._step or self._begin(parts)
        rotations = self._rotations(parts.stack, step)
        padding = self._padding
        masks = step.masks(None if padding is None else padding[:, : padding.shape[1] - step.room + step.taken])
        settings = None if sampler.needs_python else sampler.settings()

        def launch(layers: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
            logits = parts.head._run(layers(parts.embed(sampler.tokens) if x is None else x))
            if settings:
                sampler.launch(logits, settings)
            return logits

        if settings:
            sampler.prepare(input_ids.shape[1])
        tensors = [sampler.tokens if x is None else x, *(sampler.tensors if settings else ())]
        key = parts.identity, parts.head._guard.stamp(), settings
        logits = parts.stack._replay(self.cache, step, launch, tensors, rotations, masks, ("tokens", step.batch), key)
        step.taken += 1
        if settings:
            sampler.settle(input_ids, logits)
        return logits, settings is not None

    def _embed(self, stack: DecoderStack) -> torch.Tensor:
        x = stack.module.embed_tokens(self._sampler.tokens[:, None].clone())
        stack._check_embedded(x)
        return x[:, 0].contiguous()

    def _like(self, stack: DecoderStack) -> torch.Tensor:
        return self._sampler.tokens.new_empty(len(self._sampler.tokens), 1, 0, dtype=stack._guard.dtype)

    def _begin(self, parts: _Parts) -> Step:
        stack, like, mask = parts.stack, self._like(parts.stack), self._arguments.get("attention_mask")
        stack._guard.check(stack.module, (like, self.cache), (), False)
        stack._check_options({"cache": self.cache})
        parts.head._guard.check_dtype(like)
        if parts.is_embedding_in_graph and stack.module.embed_tokens.weight.dtype != like.dtype:
            raise Decline("its embedding and its layers differ in dtype")
        seen = 0 if mask is None else int(self.cache.get_seq_length())
        self._padding = padding = stack._padding_of(mask, (len(like), seen + 1), like.dtype)
        step = stack._begin(self.cache, like)
        if padding is not None:  # No new token is padding.
            self._padding = torch.cat([padding, padding[:, -1:].expand(-1, step.room)], 1)
        return step

    def _rotations(self, stack: DecoderStack, step: Step) -> Sequence[Rotation]:
        kinds = [group.kind for group in step.groups]
        if self._tables is None or not self._tables.has_more(kinds):
            position = self._arguments["position_ids"][:, -1:] + step.taken
            self._tables = _RopeTables(stack, self._like(stack), position, kinds)
        return self._tables.take()
