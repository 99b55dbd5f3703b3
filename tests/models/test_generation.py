"""`generate` in its many modes, and the caches that it leaves."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from tiny_models import assert_close, left_padded, logits_in_chunks, pair, tiny, tokens

import pypto_gym

KINDS = ["qwen3", "gemma4_text", "deepseek_v2", "qwen3_5_text"]
MODES = {
    "greedy": {"do_sample": False},
    "sampling": {"do_sample": True, "top_k": 20, "temperature": 0.9, "num_return_sequences": 2},
    "beams": {"do_sample": False, "num_beams": 3},
    "no cache": {"do_sample": False, "use_cache": False},
}


def generated(model, ids, mask=None, **options):
    torch.manual_seed(1)
    mask = torch.ones_like(ids) if mask is None else mask
    return model.generate(ids, attention_mask=mask, max_new_tokens=9, **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", KINDS)
def test_a_padded_batch_gives_the_stock_tokens(name, mode):
    model, stock, report = pair(name)
    given = left_padded(9, 4)
    assert torch.equal(generated(model, *given, **MODES[mode]), generated(stock, *given, **MODES[mode]))
    assert not report.fallbacks


@pytest.mark.parametrize("name", ["qwen3", "gemma4_text"])
def test_guesses_that_are_taken_back(name):
    model, stock, report = pair(name)
    ids = tokens(1, 5).repeat(1, 3)
    assert torch.equal(generated(model, ids, prompt_lookup_num_tokens=3), generated(stock, ids))
    assert not report.fallbacks


@pytest.mark.parametrize("name", KINDS)
def test_stock_and_patched_code_take_turns_on_one_cache(name):
    model, stock, _ = pair(name)
    ids, cache = tokens(2, 20), transformers.DynamicCache(config=model.config)
    turns = [(stock, 6), (model, 1), (model, 1), (model, 1), (stock, 1), (model, 1), (model, 4), (stock, 4), (model, 1)]
    chunks = ids.split([length for _, length in turns], 1)
    actual = [runner(input_ids=chunk, cache=cache).logits for (runner, _), chunk in zip(turns, chunks)]
    assert_close(torch.cat(actual, 1), stock(input_ids=ids).logits)
    assert cache.get_seq_length() == 20


@pytest.mark.parametrize("name", KINDS)
def test_a_copied_cache_goes_its_own_way(name):
    model, stock, _ = pair(name)
    prefix, endings = tokens(1, 8), tokens(2, 3)
    cache = transformers.DynamicCache(config=model.config)
    logits_in_chunks(model, prefix, [7, 1], cache=cache)
    caches = cache, copy.deepcopy(cache)
    steps = [
        [model(input_ids=ending[None, at, None], cache=own).logits for ending, own in zip(endings, caches)]
        for at in range(3)
    ]
    for ending, logits in zip(endings, zip(*steps)):
        assert_close(torch.cat(logits, 1), stock(input_ids=torch.cat([prefix, ending[None]], 1)).logits[:, 8:])


def test_tensors_that_were_handed_out_never_change():
    model, _, _ = pair("qwen3")
    decoder = model.model
    cache = decoder(input_ids=tokens(1, 8), use_cache=True).cache
    for _ in range(3):
        hidden = decoder(input_ids=tokens(1, 1), cache=cache).last_hidden_state
    held = hidden, cache.layers[0].keys
    before = [each.clone() for each in held]
    cache.crop(-3)
    for _ in range(4):
        decoder(input_ids=tokens(1, 1), cache=cache)
    assert all(map(torch.equal, held, before))


def test_a_cache_with_no_config_still_has_its_window():
    model, stock, _ = pair("phi3")
    ids = tokens(1, 16)
    actual = logits_in_chunks(model, ids, [7, *[1] * 9], cache=transformers.DynamicCache())
    assert_close(actual, stock(input_ids=ids).logits)


def test_a_finished_cache_frees_its_buffers():
    model, _, _ = pair("qwen3")
    result = generated(model, tokens(1, 5), return_dict_in_generate=True)
    buffer = weakref.ref(vars(result.cache.layers[0])["keys"]._base)
    del result
    gc.collect()
    assert buffer() is None


def test_eager_attention_and_masks_that_add_a_bias():
    model, stock, report = pair("qwen3")
    for each in (model, stock):
        each.set_attn_implementation("eager")
    given = left_padded(9, 4)
    assert torch.equal(generated(model, *given), generated(stock, *given))
    options = {"input_ids": given[0], "attention_mask": torch.randn(2, 1, 9, 9)}
    assert_close(model(**options).logits, stock(**options).logits)
    assert not report.fallbacks


def test_attention_that_is_not_causal():
    model, stock, _ = pair("llama")
    ids = tokens(1, 9)
    for cache in (None, transformers.DynamicCache()):
        assert_close(model(ids, is_causal=False, cache=cache).logits, stock(ids, is_causal=False).logits)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_text"])
def test_a_cache_leaves_inference_mode(name):
    model, stock, _ = pair(name)
    ids, cache = tokens(1, 10), transformers.DynamicCache(config=model.config)
    with torch.inference_mode():
        logits_in_chunks(model, ids[:, :8], [6, 1, 1], cache=cache)
    assert_close(logits_in_chunks(model, ids[:, 8:], [1, 1], cache=cache), stock(input_ids=ids).logits[:, 8:])


def test_threads_share_a_model():
    model, stock, _ = pair("qwen3")
    prompts = [tokens(1, length) for length in (3, 8, 5, 6)]
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda ids: generated(model, ids), prompts))
    assert all(torch.equal(answer, generated(stock, ids)) for answer, ids in zip(answers, prompts))


@pytest.mark.parametrize("option", ["output_hidden_states", "output_attentions", "output_router_logits"])
@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
def test_further_outputs(option):
    model, stock = tiny("qwen3_moe"), tiny("qwen3_moe")
    report, ids, results = pypto_gym.patch(model), tokens(1, 7), []
    for each in (model, stock):
        each.set_attn_implementation("eager")
        first = each.model(input_ids=ids[:, :6], use_cache=True, **{option: True})
        second = each.model(input_ids=ids[:, 6:], cache=first.cache, **{option: True})
        results.append([*first[option.removeprefix("output_")], *second[option.removeprefix("output_")]])
    assert len(results[0]) == len(results[1]) >= 4
    for actual, expected in zip(*results):
        assert_close(actual, expected)
    assert {reason for _, reason in report.fallbacks} == {f"{option} is set"}

    report.fallbacks.clear()
    generated(model, ids)
    assert not report.fallbacks, "the hooks that transformers leaves behind are idle"
