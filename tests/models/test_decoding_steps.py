"""`generate` on one graph for each token, against transformers' own loop."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
import transformers
from tiny_models import IMAGE, VOCABULARY, assert_close, left_padded, logits_in_chunks, pair, tiny, tokens, with_image
from torch.utils._python_dispatch import TorchDispatchMode

import pypto_gym
from pypto._kernel.capturing.graph import Graph
from pypto_gym.models import DecoderLayer

SAMPLE = {"do_sample": True, "top_k": 0}
OPTIONS = {
    "greedy": {},
    "a penalty": {"repetition_penalty": 1.8},
    "end tokens": {"eos_token_id": list(range(0, VOCABULARY, 6)), "min_new_tokens": 5, "min_length": 16},
    "a temperature": SAMPLE | {"temperature": 1.7},
    "top-k": SAMPLE | {"top_k": 7, "num_return_sequences": 2},
    "top-p": SAMPLE | {"top_p": 0.4},
    "min-p": SAMPLE | {"min_p": 0.3},
    "all": SAMPLE | {"temperature": 0.7, "top_k": 40, "top_p": 0.8, "min_p": 0.05, "repetition_penalty": 1.3},
    "another first": SAMPLE | {"no_repeat_ngram_size": 1, "top_k": 9, "repetition_penalty": 1.3},
    "another last": SAMPLE | {"typical_p": 0.5, "top_k": 90},
    "chunks": {"prefill_chunk_size": 4},
}


def generated(model, ids, mask=None, **options):
    """The result, and the generator's next number."""
    torch.manual_seed(1)
    mask = torch.ones_like(ids) if mask is None else mask
    return model.generate(ids, attention_mask=mask, **{"max_new_tokens": 14} | options), float(torch.rand(()))


def assert_same(model, stock, *given, **options):
    (actual, ours), (expected, theirs) = (generated(each, *given, **options) for each in (model, stock))
    assert actual.tolist() == expected.tolist() and ours == theirs


@pytest.fixture
def replays(monkeypatch):
    graphs, replay = [], Graph.replay
    monkeypatch.setattr(Graph, "replay", lambda graph, **inputs: graphs.append(graph) or replay(graph, **inputs))
    return graphs


@pytest.mark.parametrize("options", OPTIONS)
def test_the_tokens_and_the_generator_are_the_stock_ones(options):
    model, stock, report = pair("qwen3")
    assert_same(model, stock, tokens(1, 20), **OPTIONS[options])
    assert_same(model, stock, *left_padded(9, 4, 7), **OPTIONS[options])
    assert not report.fallbacks


@pytest.mark.parametrize(
    "name",
    [
        *("qwen2", "qwen3_moe", "deepseek_v2", "qwen3_5_text"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("mixtral", "gemma2", "gemma3", "gpt_oss")),
    ],
)
def test_a_long_answer_outgrows_its_buffers_and_its_window(name):
    model, stock, report = pair(name)
    given = left_padded(9, 4)
    actual, expected = (
        generated(each, *given, max_new_tokens=140, return_dict_in_generate=True, do_sample=True)[0]
        for each in (model, stock)
    )
    assert torch.equal(actual.sequences, expected.sequences) and not report.fallbacks
    mask = torch.nn.functional.pad(given[1], (0, 140), value=1)
    assert_close(*(stock(each.sequences[:, -1:], mask, cache=each.cache).logits for each in (actual, expected)))


def test_a_token_is_one_replay_with_no_python_for_a_layer(replays, monkeypatch):
    model, calls = pair("qwen3")[0], []
    for owner, name in ((DecoderLayer, "_run"), (pypto_gym.models.Attention, "_reserve")):
        stock = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, f=stock, **options: calls.append(f) or f(*args, **options))
    counts = []
    for length in (4, 10, 40):
        calls.clear(), replays.clear()
        cache = transformers.DynamicCache(config=model.config)
        generated(model, tokens(1, 20), cache=cache, max_new_tokens=length, streamer=Listener(), **OPTIONS["all"])
        counts.append((len(calls), length - len(replays)))
    # The first call captures the graph. The others run the layers only for the prompt, and reserve their cache twice.
    assert counts[1:] == [(2 + 2 * 2, 1)] * 2
    # Six launches for each layer; the embedding, the last norm and the head; the penalty and the choice.
    assert {len(graph) for graph in replays} == {6 * 2 + 3 + 2}


@pytest.mark.parametrize(
    "name",
    "mistral mixtral smollm3 granite olmo2 gpt_oss phi3 gemma2 gemma3_text gemma3 gemma4_text gemma4".split(),
)
def test_each_family_takes_one_graph_for_a_token(name, replays, monkeypatch):
    model, stock, report = pair(name)
    inputs = dict(zip(("input_ids", "attention_mask"), left_padded(9, 4)))
    inputs = with_image(model) if hasattr(model.config, "vision_config") else inputs
    calls, prepare = [], pypto_gym.models.DecoderStack._run_call
    monkeypatch.setattr(pypto_gym.models.DecoderStack, "_run_call", lambda *given: calls.append(1) or prepare(*given))
    options = inputs | {"max_new_tokens": 10, "output_logits": True, "return_dict_in_generate": True}
    options |= {"do_sample": False, "suppress_tokens": list(range(IMAGE, VOCABULARY))}
    actual, expected = (torch.stack(each.generate(**options).logits) for each in (model, stock))
    assert_close(actual, expected)
    assert len(replays) == 10 - 3 and len(calls) <= 1 and not report.fallbacks


@pytest.mark.parametrize("name", ["gemma3", "gemma4"])
def test_a_chosen_token_that_stands_for_an_image(name):
    model, stock, _ = pair(name)
    force = [lambda ids, scores: scores.index_fill(1, torch.tensor(IMAGE), 1e4) if ids.shape[1] == 9 else scores]
    options = {"logits_processor": force, "output_logits": True, "return_dict_in_generate": True}
    ids = tokens(2, 5)
    actual, expected = (generated(each, ids, **options)[0] for each in (model, stock))
    assert_close(torch.stack(actual.logits), torch.stack(expected.logits))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["granite", "gemma2"])
def test_factors_and_caps_are_rounded_as_in_forward(name):
    model, ids = pair(name, torch.bfloat16)[0], tokens(2, 5)
    options = {"output_logits": True, "return_dict_in_generate": True}
    ordinary = generated(model, ids, custom_generate=transformers.GenerationMixin._sample, **options)[0]
    assert torch.equal(torch.stack(generated(model, ids, **options)[0].logits), torch.stack(ordinary.logits))


def test_phi_3_fills_its_cache_again_once_it_is_long(replays):
    factors = {"short_factor": [1.0] * 10, "long_factor": [4.0] * 10}
    settings = {"original_max_position_embeddings": 12, "rope_parameters": {"rope_type": "longrope", **factors}}
    model, stock = (tiny("phi3", hidden_size=80, **settings) for _ in range(2))
    pypto_gym.patch(model)
    ids, options = tokens(2, 5), {"output_logits": True, "return_dict_in_generate": True}
    actual, expected = (generated(each, ids, **options)[0] for each in (model, stock))
    assert_close(torch.stack(actual.logits), torch.stack(expected.logits))
    assert len(replays) >= 8


def test_ties_in_16_bits_fall_as_in_pytorch():
    """Every word has a twin, so a nucleus often ends between two equal scores."""
    model = tiny("qwen3", tie_word_embeddings=False)
    model.lm_head.weight[100:200] = model.lm_head.weight[:100]
    pypto_gym.patch(model)
    for options in ({"top_p": 0.1}, {"top_k": 3}, {"top_k": 5, "top_p": 0.5}, {"do_sample": False}):
        options, ids = SAMPLE | options | {"max_new_tokens": 40}, tokens(2, 5)
        ordinary = generated(model, ids, custom_generate=transformers.GenerationMixin._sample, **options)[0]
        assert torch.equal(generated(model, ids, **options)[0], ordinary)


def test_scores_that_are_no_distribution_raise_pytorchs_error():
    model = pair("qwen3")[0]
    model.model.norm.weight[3] = torch.nan
    with pytest.raises(RuntimeError, match="probability tensor contains"):
        generated(model, tokens(1, 5), do_sample=True)


def test_scores_and_logits_are_returned():
    model, stock, _ = pair("qwen3")
    options = OPTIONS["all"] | {"return_dict_in_generate": True, "output_logits": True}
    ids = tokens(2, 5)
    for more in ({}, {"output_scores": True}):
        actual, expected = (generated(each, ids, **options, **more)[0] for each in (model, stock))
        assert type(actual) is type(expected) and list(actual) == list(expected)
        assert torch.equal(actual.sequences, expected.sequences)
        assert_close(torch.stack(actual.logits), torch.stack(expected.logits))
    assert_close(*(torch.stack(each.scores).softmax(-1) for each in (actual, expected)))


class Listener:
    """A streamer, which calls `act` before the model sees the sixth new token."""

    def __init__(self, act=lambda: None):
        self.heard, self.act = [], act

    def put(self, ids):
        self.heard.append(ids)
        if len(self.heard) == 7:
            self.act()

    def end(self):
        self.heard = [each.tolist() for each in self.heard]


def test_streamers_and_criteria_see_what_they_would():
    seen, ids = [], tokens(3, 5)
    for model in pair("qwen3")[:2]:
        cache, listener, lengths = transformers.DynamicCache(config=model.config), Listener(), []

        def is_done(ids, scores, cache=cache, lengths=lengths):
            lengths.append(cache.get_seq_length())
            return ids[:, -1] % 5 == 0

        result = generated(model, ids, cache=cache, streamer=listener, stopping_criteria=[is_done], eos_token_id=1)[0]
        seen.append((result.tolist(), listener.heard, lengths))
    assert seen[0] == seen[1] and 0 in result[:, -1]


def halve_the_values(cache):
    cache.layers[1].values = cache.layers[1].values / 2


def swap_the_layers(cache):
    cache.layers[1] = copy.deepcopy(cache.layers[1])
    cache.layers[1].keys.neg_()


def replace_a_method(cache):
    update = type(cache).update
    cache.update = lambda keys, values, *args, **options: update(cache, keys, -values, *args, **options)


@pytest.mark.parametrize(
    "act",
    [
        halve_the_values,
        swap_the_layers,
        replace_a_method,
        lambda cache: cache.reorder_cache(torch.tensor([1, 0])),
        lambda cache: cache.layers[1].cumulative_length,
    ],
)
@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
def test_a_cache_is_whole_between_two_tokens_and_may_be_changed(act):
    results, ids = [], tokens(2, 5)
    for model in pair("qwen2")[:2]:
        cache = transformers.DynamicCache(config=model.config)
        listener = Listener(lambda cache=cache: results.append(act(cache)))
        results.append((generated(model, ids, cache=cache, streamer=listener)[0].tolist(), cache.get_seq_length(1)))
    assert results[:2] == results[2:]


def flip(_module, _inputs, result):
    return -result


def wrap_forward(model):
    inner = model.forward
    model.forward = lambda **inputs: inner(**inputs | {"input_ids": inputs["input_ids"] // 2})


CHANGES = {
    "a weight": lambda model: setattr(model.model.norm.weight, "data", -model.model.norm.weight),
    "the embedding": lambda model: setattr(model.model.embed_tokens.weight, "data", model.lm_head.weight.flip(0)),
    "the embedding's norm": lambda model: setattr(model.model.embed_tokens, "max_norm", 0.01),
    "the frequencies": lambda model: model.model.rotary_emb.inv_freq.data.mul_(3),
    "the table's factor": lambda model: setattr(model.model.rotary_emb, "attention_scaling", 4.0),
    "a hook on the head": lambda model: model.lm_head.register_forward_hook(flip),
    "a hook on the embedding": lambda model: model.model.embed_tokens.register_forward_hook(flip),
    "a hook in a layer": lambda model: model.model.layers[0].mlp.register_forward_hook(flip),
    "a hook on the model": lambda model: model.register_forward_hook(
        lambda _, __, out: out.logits.neg_() is None or out
    ),
    "another head": lambda model: setattr(model, "lm_head", torch.nn.Sequential(model.lm_head, torch.nn.Softshrink(9))),
    "another forward": wrap_forward,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
def test_a_change_between_two_tokens_has_its_effect(change):
    model, stock, _ = pair("qwen2")
    given = left_padded(9, 4)
    usual = generated(model, *given)[0]
    actual, expected = (
        generated(each, *given, streamer=Listener(lambda each=each: CHANGES[change](each)))[0]
        for each in (model, stock)
    )
    assert torch.equal(actual, expected) and not torch.equal(expected, usual)


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (transformers.TemperatureLogitsWarper, "__call__", lambda self, ids, scores: -scores),
        (transformers.GenerationMixin, "_sample", lambda self, ids, **_: ids),
        (transformers.models.qwen3.modeling_qwen3, "slice_logits_to_keep", lambda hidden, _: -hidden),
    ],
)
def test_replaced_code_of_transformers_has_its_effect(owner, name, replacement, monkeypatch):
    model, stock, _ = pair("qwen3")
    ids = tokens(1, 5)
    generated(model, ids, **OPTIONS["all"])
    monkeypatch.setattr(owner, name, replacement)
    assert_same(model, stock, ids, **OPTIONS["all"])


def test_a_table_that_follows_the_length():
    settings = {"max_position_embeddings": 8, "rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}
    model, stock = (tiny("qwen3", **copy.deepcopy(settings)) for _ in range(2))
    pypto_gym.patch(model)
    assert_same(model, stock, tokens(1, 5), max_new_tokens=30)


def test_an_interrupted_answer_leaves_its_cache_whole(monkeypatch):
    model, stock, _ = pair("qwen3")
    ids, cache, lengths = tokens(1, 5), transformers.DynamicCache(config=model.config), iter(range(7))
    whole = generated(stock, ids)[0]
    monkeypatch.setattr(transformers.MaxLengthCriteria, "__call__", lambda *_: torch.tensor([next(lengths) < 0]))
    with pytest.raises(StopIteration):
        generated(model, ids, cache=cache)
    assert_close(stock(whole[:, 12:], cache=cache).logits, stock(whole).logits[:, 12:])


def test_a_dispatch_mode_sees_the_stock_sampling():
    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            names.add(function.__name__)
            return function(*args, **kwargs or {})

    model, names = pair("qwen3")[0], set()
    with Recording(), pytest.warns(match="tracing or transforming"):
        generated(model, tokens(1, 5), do_sample=True, max_new_tokens=2)
    assert "multinomial.default" in names


def test_the_class_is_as_it_was_once_no_model_is_patched(replays):
    kind = type("Own", (transformers.Qwen3ForCausalLM,), {})
    model = kind(tiny("qwen3").config).eval()
    pypto_gym.patch(model)
    clone = copy.deepcopy(model)
    pypto_gym.unpatch(model)
    assert "_sample" in vars(kind)
    del clone
    gc.collect()
    assert "_sample" not in vars(kind)

    generated(pickle.loads(pickle.dumps(pair("qwen3")[0])), tokens(1, 5))
    assert len(replays[-1]) == 6 * 2 + 4


def test_the_graph_that_waits_serves_other_calls_and_goes_with_the_model():
    model, stock, _ = pair("qwen3_5_text")
    for given in ([tokens(2, 5)], [tokens(2, 90)], left_padded(3, 8), left_padded(7, 2), [tokens(3, 4)]):
        assert_same(model, stock, *given, max_new_tokens=5)
    weights = [weakref.ref(weight.untyped_storage()) for weight in model.parameters()]
    gc.disable()
    try:
        del model
        assert not any(weight() is not None for weight in weights)
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["qwen3", "gemma4_text", "deepseek_v2"])
def test_a_few_tokens_are_a_replay_and_are_taken_back_in_place(name, replays):
    model, stock, report = pair(name)
    ids, cache = tokens(2, 40), transformers.DynamicCache(config=model.config)
    expected = stock(ids).logits
    cache.activate_past_recording()
    logits_in_chunks(model, ids[:, :20], [20], cache=cache)
    buffers = [vars(layer)["keys"].untyped_storage() for layer in cache.layers]
    for start, count in enumerate([8, 2] * 4, 20):
        own = slice(start, start + count)
        assert_close(model(ids[:, own], cache=cache).logits, expected[:, own])
        cache.crop(1 - count)
    assert len(replays) == 4 and not report.fallbacks
    assert all(vars(layer)["keys"].untyped_storage() is buffer for layer, buffer in zip(cache.layers, buffers))


def test_an_assistant_drafts_for_the_model():
    model, stock, report = pair("qwen3")
    assistant, ids = copy.deepcopy(model), tokens(1, 6)
    assistant.model.layers[1].mlp.down_proj.weight.mul_(0.5)
    assistant.generation_config.update(num_assistant_tokens=5, assistant_confidence_threshold=0.0)
    actual = generated(model, ids, assistant_model=assistant, max_new_tokens=40)[0]
    assert torch.equal(actual, generated(stock, ids, max_new_tokens=40)[0]) and not report.fallbacks
