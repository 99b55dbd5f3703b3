"""transformers' `StaticCache` on fused attention."""

import pytest
import torch
import transformers
from tiny_models import assert_close, left_padded, logits_in_chunks, pair, tokens

import pypto_gym
from tilewright import KernelWarning

KINDS = ["qwen3", "gemma4_text", "deepseek_v2", "qwen3_5_text"]
KINDS += [
    pytest.param(name, marks=pytest.mark.slow)
    for name in "mistral mixtral smollm3 granite olmo2 gemma2 gemma3_text gemma3 gpt_oss".split()
]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("beams", [1, 2])
def test_generate_gives_the_stock_tokens(name, beams):
    model, stock, report = pair(name)
    ids, mask = left_padded(3, 5)
    options = {"attention_mask": mask, "max_new_tokens": 9, "cache_implementation": "static", "num_beams": beams}
    for _ in range(2):  # The second call resets the first one's cache.
        assert torch.equal(model.generate(ids, **options), stock.generate(ids, **options))
    assert not report.fallbacks


@pytest.mark.parametrize("name", ["qwen3", "gemma4_text", pytest.param("gpt_oss", marks=pytest.mark.slow)])
@pytest.mark.parametrize("chunks", [(3, 1, 1, 1, 1, 1, 1, 4, 1), (4, 5, 1, 4), (9, 1, 1, 1, 2)])
def test_the_cache_ends_as_the_stock_code_leaves_it(name, chunks):
    """The chunks fill, cross and pass a window of 6, and then fill the cache to its last place."""
    model, stock, report = pair(name)
    ids = tokens(2, 14)
    ours, theirs = (transformers.StaticCache(stock.config, 14) for _ in range(2))
    assert_close(logits_in_chunks(model, ids, chunks, cache=ours), logits_in_chunks(stock, ids, chunks, cache=theirs))
    for one, other in zip(ours.layers, theirs.layers):
        assert_close(one.keys, other.keys)
        assert_close(one.values, other.values)
        assert (one.get_seq_length(), one.cumulative_length) == (other.get_seq_length(), other.cumulative_length)
    assert not report.fallbacks


def test_the_stock_code_can_take_over():
    model, stock, _ = pair("gemma4_text")
    ids, cache = tokens(1, 12), transformers.StaticCache(stock.config, 20)
    logits_in_chunks(model, ids, (5, 1, 1, 1), cache=cache)
    pypto_gym.unpatch(model)
    assert_close(model(ids[:, 8:], cache=cache).logits, stock(ids).logits[:, 8:])


def test_a_full_cache_fails_as_in_the_stock_code():
    model, stock, _ = pair("qwen3")
    with pytest.warns(KernelWarning, match="the static cache is full"), pytest.raises((IndexError, RuntimeError)):
        logits_in_chunks(model, tokens(1, 5), (4, 1), cache=transformers.StaticCache(stock.config, 4))
