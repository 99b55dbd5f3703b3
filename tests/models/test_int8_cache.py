"""`kv_cache="int8"`, against the stock model on a cache that rounds what it is given."""

import copy

import pytest
import torch
import transformers
from tiny_models import assert_close, error, left_padded, logits_in_chunks, pair, tiny, tokens

import pypto_gym
from pypto_gym._kernels.flash_decoding import flash_decode
from pypto_gym.models import ModelError

# A value near the middle of two codes may go either way, which moves a logit by this much.
ONE_CODE = 5e-3


def rounded(rows):
    step = rows.abs().amax(-1, keepdim=True) / 127
    return (rows / step).round() * step


class RoundingCache(transformers.DynamicCache):
    def update(self, keys, values, *args, **options):
        return super().update(rounded(keys), rounded(values), *args, **options)


@pytest.mark.parametrize("name", ["llama", "gemma4_text"])
def test_the_logits_are_those_of_rounded_keys_and_values(name):
    model, stock, report = pair(name, kv_cache="int8")
    ids, mask = left_padded(100, 91)
    chunks = [20, 1, 1, 1, 4, 70, 1, 1, 1]
    actual, exact, expected = (
        logits_in_chunks(each, ids, chunks, mask, cache)[mask.bool()]
        for each, cache in ((model, None), (stock, None), (stock, RoundingCache(config=stock.config)))
    )
    assert (actual - expected).abs().median() < (actual - exact).abs().median() / 10
    assert error(actual, expected) < error(actual, exact)
    assert "Lossy: the keys and values" in str(report) and not report.fallbacks


def test_the_cache_holds_bytes_and_shows_floats():
    model, stock, _ = pair("qwen3", kv_cache="int8")
    ids, theirs = tokens(2, 12), RoundingCache(config=stock.config)
    ours = model(ids[:, :9]).cache
    stock(ids[:, :9], cache=theirs)
    for cache in (ours, theirs):
        cache.crop(-2)
    assert vars(ours.layers[0])["keys"].dtype == torch.int8
    assert_close(ours.layers[0].values, theirs.layers[0].values, 1e-5)
    for cache in (ours, theirs):
        cache.reorder_cache(torch.tensor([1, 0]))
    expected = stock(ids[:, 7:], cache=theirs).logits
    assert_close(stock(ids[:, 7:], cache=copy.deepcopy(ours)).logits, expected, 0.1)
    assert_close(logits_in_chunks(model, ids[:, 7:], [1, 1, 3], cache=ours), expected, ONE_CODE)
    assert vars(ours.layers[0])["keys"].dtype == torch.int8


def test_other_code_takes_over_the_cache():
    model, stock, _ = pair("qwen3", kv_cache="int8")
    ids = tokens(1, 8)
    expected = stock(ids[:, 7:], cache=model(ids[:, :7]).cache).logits
    for other in (pair("qwen3")[0], torch.compile(stock, fullgraph=True, backend="eager")):
        assert_close(other(input_ids=ids[:, 7:], cache=model(ids[:, :7]).cache).logits, expected)


@pytest.mark.parametrize("options", [{"max_new_tokens": 80}, {"max_new_tokens": 8, "num_beams": 2}])
def test_generate(options):
    model, stock, _ = pair("llama", kv_cache="int8")
    ids = tokens(1, 6)
    expected = stock.generate(ids, cache=RoundingCache(config=stock.config), **options)
    assert torch.equal(model.generate(ids, **options), expected)


def test_many_splits_of_a_span():
    q, (start, end) = torch.randn(1, 3, 4, 128), (5, 2300)
    codes = [torch.randint(-127, 128, (1, 2, 2310, 128), dtype=torch.int8) for _ in range(2)]
    scales, mask = [torch.rand(1, 2, 2310, 1) / 30 for _ in range(2)], torch.rand(1, 3, end - start) < 0.7
    floats = [each * scale for each, scale in zip(codes, scales)]
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.transpose(1, 2), *(each[:, :, start:end] for each in floats), mask[:, None], scale=0.1, enable_gqa=True
    )
    for cache in (codes + scales, floats):
        assert_close(flash_decode(q, cache, start, end, 0.1, mask), expected.transpose(1, 2))


@pytest.mark.parametrize(
    ("name", "given", "message"), [("qwen3", "int4", "None or 'int8'"), ("deepseek_v2", "int8", "this model has none")]
)
def test_what_cannot_be_done_is_refused(name, given, message):
    with pytest.raises(ModelError, match=message):
        pypto_gym.patch(tiny(name), kv_cache=given)
