"""What takes the place of transformers' loop for greedy search and sampling."""

from __future__ import annotations

import sys
from typing import Any

import torch

from .._errors import Decline
from .._guard import check_modes
from .._origins import is_in_library
from .._requirements import import_transformers
from .._verifying import only_stock, untested_version
from .originals import has_original, is_original
from .sampler import Sampler
from .steps import Steps


def can_replace(stock: Any, input_ids: torch.Tensor, options: dict[str, Any]) -> bool:
    """Whether `sample` does what this method of a model would, on these arguments."""
    if torch.compiler.is_compiling() or untested_version() or only_stock.get():
        return False
    try:
        check_modes()
    except Decline:
        return False
    model, config, mixin = stock.__self__, options["generation_config"], import_transformers().GenerationMixin
    return (
        is_original(mixin, "_sample", stock.__func__)
        and has_original(model, "_has_unfinished_sequences", mixin)
        and type(options["logits_processor"]) is import_transformers().LogitsProcessorList
        and input_ids.is_cpu
        and model.device.type == "cpu"
        and not (options.get("synced_gpus") or config.output_attentions or config.output_hidden_states)
        and not (model.config.is_encoder_decoder or model._valid_auto_compile_criteria(options, config))
    )


def sample(
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    synced_gpus: bool = False,
    streamer: Any = None,
    **arguments: Any,
) -> Any:
    config = generation_config
    outputs = model._prefill(input_ids, config, arguments, is_first_iteration=not config.is_assistant)
    arguments = model._update_model_kwargs_for_generation(outputs, arguments, is_encoder_decoder=False)
    logits, has_chosen = outputs.logits[:, -1].clone(), False
    del outputs
    sampler = Sampler(logits_processor, config, input_ids, logits.shape[1])
    steps = Steps(model, arguments, sampler)
    calls_the_user = streamer is not None or not all(
        is_in_library(type(each)) for each in (*sampler.others, *stopping_criteria)
    )
    shows_the_cache = calls_the_user and getattr(steps.cache, "_is_user_defined", False)
    pads = any(hasattr(each, "eos_token_id") for each in stopping_criteria)
    all_scores, all_logits = (
        () if config.return_dict_in_generate and is_wanted else None
        for is_wanted in (config.output_scores, config.output_logits)
    )
    is_finished, finished = input_ids.new_zeros(len(input_ids), dtype=torch.bool), 0
    try:
        while True:
            if all_logits is not None:
                all_logits += (logits.to(torch.float32, copy=True),)
            if not has_chosen:
                scores = sampler.choose(input_ids, logits)
                all_scores = None if all_scores is None else (*all_scores, scores)
            if finished and pads:
                sampler.tokens.masked_fill_(is_finished, config._pad_token_tensor)
            input_ids = torch.cat([input_ids, sampler.tokens[:, None]], 1)
            is_finished |= stopping_criteria(input_ids, all_scores)
            finished = sum(is_finished.tolist())
            if streamer is not None:
                streamer.put(sampler.tokens.clone())
            if finished == len(input_ids):
                break
            logits, has_chosen = steps.take(input_ids)
            if shows_the_cache:
                steps.commit()
    finally:
        steps.commit()
    if streamer is not None:
        streamer.end()
    if not config.return_dict_in_generate:
        return input_ids
    result = sys.modules["transformers.generation.utils"].GenerateDecoderOnlyOutput
    return result(sequences=input_ids, scores=all_scores, logits=all_logits, cache=steps.cache)
