"""`generate_batch` on fused, paged attention."""

import copy

import pytest
import torch
import transformers
from tiny_models import assert_close, logits_in_chunks, pair, tiny, tokens

import pypto_gym
from pypto_gym.models import _replay, _verifying
from tilewright import KernelWarning

# Prompts cross pages, windows and the steps' budget of tokens, and two share their first pages.
SMALL = {"page_size": 4, "num_blocks": 64, "max_batch_tokens": 16, "max_requests_per_batch": 4}


def prompts():
    torch.manual_seed(3)
    made = [tokens(1, length)[0].tolist() for length in (1, 5, 21, 4, 13, 38)]
    return [*made, made[2][:14] + [7, 8]]


def batched(model, inputs, settings=SMALL, **generation):
    generation = transformers.GenerationConfig(**{"max_new_tokens": 11, "do_sample": False} | generation)
    config = settings and transformers.ContinuousBatchingConfig(**settings)
    results = model.generate_batch(inputs, generation, config).values()
    assert len(results) >= len(inputs) and not any(each.error for each in results)
    return [each.generated_tokens for each in results]


def assert_same_probabilities(model, stock, inputs, settings=SMALL):
    """A tiny model often repeats one token, so that tokens alone would hide a mistake."""
    generation = transformers.GenerationConfig(max_new_tokens=11, do_sample=True)
    config = transformers.ContinuousBatchingConfig(**settings, return_logprobs=True, seed=1)
    ours, theirs = (each.generate_batch(inputs, generation, config).values() for each in (model, stock))
    assert [each.generated_tokens for each in ours] == [each.generated_tokens for each in theirs]
    actual, expected = (torch.tensor([each.logprobs for each in results]) for results in (ours, theirs))
    assert actual.shape == (len(inputs), 11)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def one_by_one(stock, inputs, count=11):
    options = {"max_new_tokens": count, "do_sample": False}
    return [stock.generate(torch.tensor([ids]), **options)[0, len(ids) :].tolist() for ids in inputs]


@pytest.mark.parametrize("name", ["qwen3", "phi3", "gemma4_text", "deepseek_v2", "qwen3_moe"])
def test_it_gives_the_stock_tokens(name):
    model, stock, report = pair(name)
    assert batched(model, prompts()) == one_by_one(stock, prompts())
    assert_same_probabilities(model, stock, prompts())
    assert not report.fallbacks


@pytest.mark.parametrize(
    "name",
    [
        *("gemma2", "gpt_oss"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in "mistral mixtral smollm3 granite olmo2".split()),
        pytest.param("gemma3_text", marks=pytest.mark.slow),
    ],
)
def test_each_sequence_has_the_probabilities_that_it_would_have_alone(name):
    """The stock `generate_batch` is no oracle here: its eager attention drops Gemma 2's soft cap."""
    model, stock, report = pair(name)
    generation = transformers.GenerationConfig(max_new_tokens=11, do_sample=True, top_k=0)
    config = transformers.ContinuousBatchingConfig(**SMALL, return_logprobs=True, seed=1)
    for prompt, result in zip(prompts(), model.generate_batch(prompts(), generation, config).values(), strict=True):
        ids = torch.tensor(prompt + result.generated_tokens)
        expected = stock(ids[None, :-1]).logits[0, -11:].log_softmax(-1).gather(1, ids[-11:, None])[:, 0]
        torch.testing.assert_close(torch.tensor(result.logprobs), expected, atol=1e-4, rtol=0)
    assert not report.fallbacks


def test_eager_attention_and_prompts_of_one_token():
    model, stock = (tiny("qwen3", attn_implementation="eager") for _ in range(2))
    report = pypto_gym.patch(model)
    assert batched(model, [[3], [4]]) == one_by_one(stock, [[3], [4]])
    assert not report.fallbacks and model.config._attn_implementation == "eager"


def test_long_prompts_span_tiles_and_splits():
    model, stock, report = pair("qwen3")
    inputs = [tokens(1, length)[0].tolist() for length in (700, 300)]
    assert_same_probabilities(model, stock, inputs, SMALL | {"num_blocks": 300, "max_batch_tokens": 400})
    assert not report.fallbacks


def test_forks_sample_the_stock_tokens():
    model, stock, report = pair("qwen3")
    options = {
        "settings": SMALL | {"seed": 5},
        "do_sample": True,
        "top_k": 40,
        "top_p": 0.9,
        "temperature": 1.3,
        "num_return_sequences": 3,
    }
    actual = batched(model, prompts()[2:3], **options)
    assert actual == batched(stock, prompts()[2:3], **options) and actual[0] != actual[1]
    assert not report.fallbacks


def test_the_paged_cache_keeps_its_dtype_and_its_heads():
    model, stock, report = pair("gemma4_text", kv_head_mean=2, kv_cache="int8")
    assert_same_probabilities(model, stock, prompts())
    assert not report.fallbacks


def test_a_small_cache_preempts_requests():
    model, stock, _ = pair("llama")
    inputs = prompts()[:5]
    assert batched(model, inputs, SMALL | {"num_blocks": 12}, max_new_tokens=20) == one_by_one(stock, inputs, 20)


def test_a_step_of_decoding_is_one_replay(monkeypatch):
    model, _, _ = pair("qwen3")
    graphs, run = [], _replay.Replay.run
    monkeypatch.setattr(_replay.Replay, "run", lambda self, *args: (graphs.append(self._graph), run(self, *args))[1])
    batched(model, prompts()[1:2])
    assert len(graphs) == 10 and graphs[2] is not None and all(graph is graphs[2] for graph in graphs[2:])


def test_stock_and_fused_layers_share_the_cache():
    model, stock, report = pair("gemma4_text")
    model.model.layers[1].self_attn.q_proj.register_forward_hook(lambda *_: None)
    with pytest.warns(KernelWarning, match="hook"):
        assert_same_probabilities(model, stock, prompts())
    assert not any(name.startswith("model.layers.0") for name, _ in report.fallbacks)


def test_an_untested_release_is_verified_without_harm_to_the_caches(monkeypatch):
    monkeypatch.setattr(_verifying, "_TESTED", "0")
    model, stock, report = pair("gemma4_text")
    assert_same_probabilities(model, stock, prompts())
    ids, cache = tokens(1, 12), transformers.StaticCache(stock.config, 20)
    assert_close(logits_in_chunks(model, ids, (5, 1, 1, 4, 1), cache=cache), stock(ids).logits)
    assert not report.fallbacks


def test_the_cache_is_sized_for_the_requests():
    model, _, _ = pair("qwen3")

    def capacity(model, hints=None, **settings):
        manager = model.init_continuous_batching(None, transformers.ContinuousBatchingConfig(**settings), hints)
        manager.warmup()
        return manager.batch_processor.cache.max_single_request_tokens

    hints = transformers.generation.continuous_batching.utils.WorkloadHints
    assert capacity(model) == capacity(copy.deepcopy(model)) == capacity(model, hints(100, 100, 1000)) == 8192
    assert capacity(model, hints(100, 100, 2)) == 768
    assert capacity(model, hints(9000, 100, 2)) == 9216
    assert capacity(model, num_blocks=3) == 768
    pypto_gym.unpatch(model)
    assert "init_continuous_batching" not in vars(model)


def test_cancelling_after_a_preemption_does_not_stall_the_others():
    model, _, _ = pair("qwen3")
    manager = model.init_continuous_batching(None, transformers.ContinuousBatchingConfig(**SMALL))
    manager.start()
    try:
        with manager.pause():
            manager.batch_processor.scheduler.block_new_requests = True
        manager.add_request([1, 2, 3], max_new_tokens=2)
        assert manager.get_result(timeout=60).is_finished()
    finally:
        manager.stop(hard_stop=True)
