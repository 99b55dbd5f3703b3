"""What sets Mistral, Mixtral, Gemma, SmolLM3, Granite, OLMo 2 and gpt-oss apart from Llama."""

import operator

import pytest
import torch
import transformers
from tiny_models import (
    ACTIVATIONS_IN_INT8,
    ALIGNED,
    MODELS,
    assert_close,
    error,
    left_padded,
    logits_in_chunks,
    median_error,
    pair,
    randomise,
    tiny,
    tokens,
    with_image,
)

import pypto_gym
from pypto_gym.models import compare, load

pytestmark = pytest.mark.filterwarnings("error::tilewright.KernelWarning")

CHUNKS = [11, 1, 1, 1, 4, 1]
ATTENTION, MLP = "model.layers.0.self_attn", "model.layers.0.mlp"
# For each feature, an attribute and the value that takes the feature away.
WITHOUT = [
    ("mistral", "config.sliding_window", None),
    ("mixtral", f"{MLP}.gate.top_k", 8),
    ("smollm3", f"{ATTENTION}.use_rope", 1),
    ("granite", "model.embedding_multiplier", 1.0),
    ("granite", "model.layers.0.residual_multiplier", 1.0),
    ("granite", f"{ATTENTION}.scaling", 20**-0.5),
    ("granite", "config.logits_scaling", 1.0),
    ("gemma2", f"{ATTENTION}.attn_logit_softcapping", None),
    ("gemma2", f"{ATTENTION}.scaling", 20**-0.5),
    ("gemma2", "config.final_logit_softcapping", None),
    ("gemma2", "model.embed_tokens.embed_scale", torch.tensor(1.0)),
    ("gemma3_text", "model.rotary_emb.full_attention_inv_freq", 100 ** -torch.arange(0, 1, 0.1)),
    ("gpt_oss", f"{ATTENTION}.sinks.data", torch.full([4], -1e4)),
    ("gpt_oss", f"{MLP}.router.bias.data", torch.zeros(8)),
    ("gpt_oss", f"{MLP}.experts.gate_up_proj_bias.data", torch.zeros(8, 152)),
    ("gpt_oss", f"{MLP}.experts.down_proj_bias.data", torch.zeros(8, 52)),
    ("gpt_oss", f"{MLP}.experts.limit", 1e4),
    ("gpt_oss", f"{MLP}.experts.alpha", 1.0),
    ("gpt_oss", "model.rotary_emb.attention_scaling", 1.0),
]


def generated_logits(model, **inputs):
    options = {"max_new_tokens": 6, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(**inputs, **options).logits, 1)


@pytest.mark.parametrize(
    ("name", "path", "value"), WITHOUT, ids=[f"{name} {path.split('.', 3)[-1]}" for name, path, _ in WITHOUT]
)
def test_each_feature_matters_in_the_tiny_model_and_a_change_to_it_is_followed(name, path, value):
    model, stock, report = pair(name)
    ids, (owner, _, attribute) = tokens(2, 9), path.rpartition(".")
    usual = generated_logits(stock, input_ids=ids)
    assert_close(generated_logits(model, input_ids=ids), usual)
    for each in (model, stock):
        setattr(operator.attrgetter(owner)(each), attribute, value)
    expected = generated_logits(stock, input_ids=ids)
    assert error(expected[:, 0], usual[:, 0]) > 0.01
    assert_close(generated_logits(model, input_ids=ids), expected)
    assert not report.fallbacks


@pytest.mark.parametrize("name", ["gemma2", "gpt_oss"])
def test_caps_and_sinks_span_tiles_and_splits(name):
    model, stock, _ = pair(name)
    ids, mask = left_padded(540, 37)
    assert_close(logits_in_chunks(model, ids[:1], [530, 1, 1, 8]), stock(input_ids=ids[:1]).logits)
    expected = stock(input_ids=ids[1:, -37:]).logits
    assert_close(logits_in_chunks(model, ids, [530, 1, 1, 8], mask)[1:, -37:], expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma2", "gpt_oss"])
def test_caps_and_sinks_with_a_cache_in_int8(name):
    model, stock, report = pair(name, kv_cache="int8")
    ids = tokens(2, sum(CHUNKS))
    assert 1e-4 < median_error(logits_in_chunks(model, ids, CHUNKS), stock(ids).logits) < 0.05
    assert not report.fallbacks


def test_sdpa_has_no_cap_and_no_sinks():
    model, stock, report = pair("gpt_oss")
    capped, ids = pair("gemma2")[0], tokens(1, 5)
    for each in (model, stock, capped):
        each.config._attn_implementation = "sdpa"
    with pytest.warns(match="cannot be fused|neither sinks nor a soft cap"):
        assert_close(model(ids).logits, stock(ids).logits)
        with pytest.raises(ValueError, match="does not support `softcap`"):
            capped(ids)
    assert report.fallbacks[ATTENTION, "its attention is sdpa, which has neither sinks nor a soft cap"]


@pytest.mark.parametrize("length", [4, 15])
@pytest.mark.parametrize("name", ["gemma3_text", pytest.param("gemma2", marks=pytest.mark.slow)])
def test_bidirectional_gemma(name, length):
    """As in EmbeddingGemma."""
    model, ids = tiny(name, use_bidirectional_attention=True), tokens(2, length)
    cache = transformers.DynamicCache(config=model.config)
    expected = model(ids).logits
    report = pypto_gym.patch(model)
    assert_close(model(ids, cache=cache).logits, expected)
    assert report.replaced["model.layers.0"] == "DecoderLayer" and not report.fallbacks


def test_an_image_of_gemma_3_sees_its_later_tokens():
    model, stock, report = pair("gemma3")
    inputs = with_image(model)
    expected = stock(**inputs).logits
    assert error(stock(**inputs | {"token_type_ids": None}).logits, expected) > 0.1
    assert_close(model(**inputs).logits, expected)
    assert not report.fallbacks


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("mistral", "MistralForTokenClassification"),
        ("mixtral", "MixtralForQuestionAnswering"),
        ("smollm3", "SmolLM3ForQuestionAnswering"),
        ("olmo2", "Olmo2ForSequenceClassification"),
        ("gemma2", "Gemma2ForSequenceClassification"),
        ("gemma3_text", "Gemma3TextForSequenceClassification"),
        ("gemma3", "Gemma3ForSequenceClassification"),
        ("gpt_oss", "GptOssForTokenClassification"),
        ("granite", "GraniteModel"),
    ],
)
def test_other_heads(name, head):
    model, (ids, mask) = randomise(getattr(transformers, head)(tiny(name).config)), left_padded(11, 11)
    expected = model(input_ids=ids, attention_mask=mask)[0]
    report = pypto_gym.patch(model)
    assert_close(model(input_ids=ids, attention_mask=mask)[0], expected)
    assert "DecoderStack" in report.replaced.values() and not report.fallbacks


def test_the_experts_of_gpt_oss_also_return_their_weights():
    model, stock, _ = pair("gpt_oss")
    x = torch.randn(2, 5, 52)
    for actual, expected in zip(model.model.layers[0].mlp(x), stock.model.layers[0].mlp(x), strict=True):
        assert_close(actual, expected)
    assert all(each.error < 1e-5 for each in compare(model, input_ids=tokens(1, 9)))


@pytest.mark.slow
def test_gpt_oss_in_fp16_has_norms_in_fp32(tmp_path):
    stock, ids = tiny("gpt_oss"), tokens(2, sum(CHUNKS))
    stock.save_pretrained(tmp_path)
    model = load(tmp_path, dtype=torch.float16)
    report = pypto_gym.patch(model)
    assert median_error(logits_in_chunks(model, ids, CHUNKS), stock(ids).logits) < 0.02
    assert model.model.norm.weight.dtype == torch.float32 and not report.fallbacks


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["int8", "q8_0"])
@pytest.mark.parametrize("name", "mistral mixtral smollm3 granite olmo2 gemma2 gemma3_text gpt_oss".split())
def test_weights_are_rounded_alike_by_patch_and_by_load(name, weights, tmp_path):
    """The experts are not square, so that one which is read the wrong way round fails."""
    sizes = {key: size for key, size in ALIGNED.items() if key in MODELS[name][1]} | {"intermediate_size": 96}
    model, ids = tiny(name, **sizes), tokens(2, 9)
    model.save_pretrained(tmp_path)
    exact, loaded = model(ids).logits, load(tmp_path, weights=weights)
    assert not [key for key, each in loaded.named_parameters() if key.endswith(("_proj", "_proj.weight"))]
    unpatched = loaded(ids).logits
    reports = pypto_gym.patch(model, weights=weights), pypto_gym.patch(loaded)
    for logits in (unpatched, *(logits_in_chunks(each, ids, [7, 1, 1]) for each in (model, loaded))):
        assert 1e-3 < median_error(logits, exact) < ACTIVATIONS_IN_INT8
    for each in (model, loaded):
        result = each.generate(ids, max_new_tokens=5, do_sample=False, output_logits=True, return_dict_in_generate=True)
        expected = each(result.sequences[:, :-1]).logits[:, -5:]
        assert median_error(torch.stack(result.logits, 1), expected) < 0.1
    assert not any(report.fallbacks for report in reports)
