"""Runs a model in every way that needs a compiled kernel of its own."""

import itertools
from typing import Any

import torch

from ._adapters import has_adapter
from ._batching import can_batch
from ._errors import ModelError
from ._fused_modules.mixer import FEW_TOKENS
from ._requirements import import_transformers
from ._timing import is_diffusion

_MANY_TOKENS = FEW_TOKENS + 1
# The kernels that choose tokens get logits in the model's dtype, or in FP32 from a processor that they do not know.
_PROCESSORS: list[dict[str, Any]] = [{}, {"repetition_penalty": 1.1}, {"no_repeat_ngram_size": 2, "min_new_tokens": 2}]
BATCHES = ((1,), (3, 2), (_MANY_TOKENS,))
"""The lengths of prompts that, for three new tokens, take continuous batching through all of its kernels."""


def _ids(batch: int, length: int) -> torch.Tensor:
    return torch.arange(1, batch * length + 1).view(batch, length)


def _continue_a_prompt(model: Any, batch: int, length: int, padding: int) -> None:
    mask = torch.ones(batch, length + 4 + _MANY_TOKENS, dtype=torch.long)
    mask[0, :padding] = 0
    prompt = {"input_ids": _ids(batch, length), "attention_mask": mask[:, :length], "logits_to_keep": 1}
    cache, end = import_transformers().DynamicCache(config=model.config), length
    for options in ({"use_cache": False}, {"use_cache": True}, {"use_cache": True, "cache": cache}):
        model(**prompt, **options)
    for more in (1, 3, _MANY_TOKENS):
        end += more
        given = {"input_ids": _ids(batch, more), "attention_mask": mask[:, :end], "logits_to_keep": 3}
        model(**given, position_ids=torch.arange(end - more, end).expand(batch, -1), cache=cache, use_cache=True)


def _answer_a_prompt(model: Any, batch: int, length: int, padding: int) -> None:
    """With no adapter, only `generate` knows what arguments and what cache the model takes."""
    ids, mask = torch.ones(batch, length, dtype=torch.long), torch.ones(batch, length, dtype=torch.long)
    mask[0, :padding] = 0
    modes: list[dict[str, Any]] = [{}, {"use_cache": False}]
    has_usual_cache = model._supports_default_dynamic_cache()
    if batch == 1 and has_usual_cache and not any(import_transformers().DynamicCache(config=model.config).is_linear):
        # The text repeats itself, so tokens are drafted, and several join the cache at once.
        modes.append({"prompt_lookup_num_tokens": 2, "sequence_bias": [[[1], 1e4]]})
    for options in modes:
        model.generate(ids, attention_mask=mask, max_new_tokens=6, min_new_tokens=6, do_sample=False, **options)


def _batch_continuously(model: Any) -> None:
    transformers = import_transformers()
    greedy = transformers.GenerationConfig(do_sample=False, max_new_tokens=3, eos_token_id=-1)
    config = transformers.ContinuousBatchingConfig(num_blocks=4)
    with model.continuous_batching_context_manager(greedy, continuous_batching_config=config) as manager:
        for lengths in BATCHES:
            with manager.pause():  # So that they start in the same step.
                manager.add_requests([[0] * each for each in lengths])
            for _ in lengths:
                if (result := manager.get_result()) is None or result.error:
                    raise ModelError(f"continuous batching failed: {result and result.error}")


@torch.no_grad()  # type: ignore[untyped-decorator]
def exercise(model: Any) -> None:
    """A length counts only as one, a few or many. The size of a batch counts only as one or more."""
    if is_diffusion(model):
        model.generate(_ids(1, 3), max_new_tokens=2 * model.config.block_length, steps=2)
        return
    for batch, length, padding in itertools.product((1, 2), (1, 5, _MANY_TOKENS), (0, 1)):
        if padding < length:
            (_continue_a_prompt if has_adapter(model.config) else _answer_a_prompt)(model, batch, length, padding)
    for batch, do_sample, processors in itertools.product((1, 2), (False, True), _PROCESSORS):
        plain = import_transformers().GenerationConfig(
            do_sample=do_sample, num_beams=1, max_new_tokens=2, eos_token_id=0, pad_token_id=0, repetition_penalty=1.0
        )
        plain.update(**processors)
        model.generate(_ids(batch, 2), generation_config=plain)
    if can_batch(model, 0):
        _batch_continuously(model)
