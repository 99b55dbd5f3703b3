"""`patch` on architectures that have no adapter. A stock copy of each model is the oracle."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
import transformers
from small_configs import inputs_for, small_config, small_model
from tiny_models import ACTIVATIONS_IN_INT8, assert_alike, assert_close, error, left_padded, tiny, tokens
from torch import nn

import pypto_gym
from pypto_gym.models import ModelError, compare
from tilewright import KernelWarning

LM, SEQ2SEQ, BASE = transformers.AutoModelForCausalLM, transformers.AutoModelForSeq2SeqLM, transformers.AutoModel
SPEECH = transformers.AutoModelForSpeechSeq2Seq
IMAGES = {"image_size": 32, "patch_size": 8}
CONVOLUTIONS = {"conv_dim": [16, 16], "conv_stride": [10, 8], "conv_kernel": [10, 8], "num_feat_extract_layers": 2}
CONVOLUTIONS |= {"feat_extract_norm": "layer", "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4}
# The class that builds each, whether it takes its attention from the interface, and changes to its small config.
ARCHITECTURES = {
    "gpt2": (LM, True, {}),
    "bert": (BASE, True, {}),
    "t5": (SEQ2SEQ, True, {"decoder_start_token_id": 0}),
    "vit": (BASE, True, IMAGES),
    "whisper": (SPEECH, True, {"max_source_positions": 10, "suppress_tokens": None, "begin_suppress_tokens": None}),
    "albert": (BASE, True, {}),
    "bart": (SEQ2SEQ, True, {}),
    "bloom": (LM, False, {}),
    "clip_text_model": (BASE, True, {}),
    "codegen": (LM, True, {}),
    "cohere": (LM, True, {}),
    "deberta-v2": (BASE, False, {}),
    "dinov2": (BASE, True, IMAGES | {"out_features": None, "out_indices": None}),
    "distilbert": (BASE, True, {}),
    "falcon": (LM, True, {}),
    "gemma": (LM, True, {}),
    "gpt_bigcode": (LM, True, {}),
    "gpt_neox": (LM, True, {}),
    "granite_swa": (LM, True, {}),
    "modernbert": (BASE, True, {"local_attention": 6}),
    "mpt": (LM, False, {}),
    "mt5": (SEQ2SEQ, True, {}),
    "nemotron": (LM, True, {"num_key_value_heads": 2}),
    "olmo": (LM, True, {}),
    "opt": (LM, True, {}),
    "phi": (LM, True, {}),
    "qwen2_moe": (LM, True, {}),
    "roberta": (BASE, True, {}),
    "stablelm": (LM, True, {}),
    "starcoder2": (LM, True, {"sliding_window": 5}),
    "vaultgemma": (LM, True, {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 8}),
    "wav2vec2": (BASE, True, CONVOLUTIONS),
}
QUICK = ("gpt2", "t5", "vit")


def built(name, **options):
    auto, _, changes = ARCHITECTURES[name]
    return small_model(small_config(name, **changes), auto, **options)


def both(name, **options):
    """A patched model, a stock copy, and the report."""
    model = built(name, **options)
    return model, built(name, **options), pypto_gym.patch(model)


def operators_of(call):
    with torch.profiler.profile() as profile:
        result = call()
    return result, {event.name.removeprefix("aten::") for event in profile.events()}


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in ARCHITECTURES]
)
def test_an_architecture_runs_on_kernels_and_matches_the_stock_model(name):
    model, stock, report = both(name)
    inputs, has_interface = inputs_for(model), ARCHITECTURES[name][1]
    assert_close(model(**inputs)[0], stock(**inputs)[0])
    assert "DecoderStack" not in report.replaced.values() and "A full adapter would add:" in str(report)

    replaced = {"native_layer_norm", "rsqrt", "gelu", "relu", "scaled_dot_product_attention" * has_interface}
    replaced |= set() if name == "qwen2_moe" else {"linear", "addmm", "_softmax" * has_interface}  # It has experts.
    theirs, ours = (operators_of(lambda each=each: each(**inputs))[1] & replaced for each in (stock, model))
    assert theirs and ours == ({"gelu"} if name == "whisper" else set())  # It calls that with no module.
    assert ("AttentionFunction" in report.replaced.values()) == has_interface

    if ARCHITECTURES[name][0] is not BASE:
        inputs = {"input_features": inputs["input_features"]} if name == "whisper" else {}
        inputs = inputs or dict(zip(("input_ids", "attention_mask"), (each % 99 for each in left_padded(7, 4))))
        options = {"max_new_tokens": 4, "min_new_tokens": 4, "return_dict_in_generate": True, "output_logits": True}
        results = [transformers.GenerationMixin.generate(each, **inputs, **options) for each in (model, stock)]
        assert_close(*(torch.stack(each.logits) for each in results))
    assert not report.fallbacks


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_a_model_that_is_cast_after_the_patch(name, dtype):
    model, stock, report = both(name)
    inputs = inputs_for(model)
    exact = stock(**inputs).logits
    ours, theirs = (each.to(dtype)(**inputs).logits for each in (model, stock))
    assert ours.dtype == dtype and error(ours, exact) < 1.5 * error(theirs, exact) and not report.fallbacks


def test_copies_saving_and_unpatch(tmp_path):
    model, stock, _ = both("gpt2")
    inputs = inputs_for(model)
    expected, patched = stock(**inputs).logits, model(**inputs).logits
    assert not torch.equal(patched, expected), "other code rounds otherwise"
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(clone(**inputs).logits, patched)
    for name, each in (("ours", model), ("stock", stock)):
        each.save_pretrained(tmp_path / name)
    assert len({(tmp_path / name / "config.json").read_text() for name in ("ours", "stock")}) == 1
    assert torch.equal(torch.compile(model, backend="eager", fullgraph=True)(**inputs).logits, expected)
    assert max(each.error for each in compare(model, **inputs)) < 1e-5
    pypto_gym.unpatch(model)
    assert torch.equal(model(**inputs).logits, expected)
    assert not any({"forward", "_generation_hook"} & vars(each).keys() for each in model.modules())


def test_a_model_that_shares_the_config_stays_stock_and_deleting_one_frees_it():
    model, stock = built("gpt2"), built("gpt2")
    other = small_model(model.config, LM)
    pypto_gym.patch(model)
    inputs = inputs_for(model)
    model(**inputs)
    assert torch.equal(other(**inputs).logits, stock(**inputs).logits)
    weights = [weakref.ref(each) for each in model.parameters()]
    gc.collect()
    gc.disable()
    try:
        del model
        assert not any(each() is not None for each in weights)
    finally:
        gc.enable()


def gradients_of(model, inputs):
    torch.manual_seed(0)
    with torch.enable_grad():
        result = model(**inputs)[0]
        (result * torch.randn(result.shape)).sum().backward()
    return {name: each.grad for name, each in model.named_parameters() if each.grad is not None} | {"": result.detach()}


@pytest.mark.parametrize(
    "name", [name if name == "t5" else pytest.param(name, marks=pytest.mark.slow) for name in ARCHITECTURES]
)
def test_gradients_are_the_stock_ones(name, interpreted):
    model, stock, report = both(name)
    inputs = inputs_for(model)
    assert_alike(gradients_of(model, inputs), gradients_of(stock, inputs), 1e-3)
    assert not report.fallbacks


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "t5", "vit", "olmo"])
def test_training_under_autocast(name):
    model, stock, report = both(name)
    inputs = inputs_for(model)
    for each in (model, stock):
        each.forward = torch.autocast("cpu")(each.forward)
    assert_alike(gradients_of(model, inputs), gradients_of(stock, inputs), 0.2)
    assert not report.fallbacks


def test_only_attention_falls_back_for_dropout(interpreted):
    model, stock, report = both("gpt2")
    inputs = inputs_for(model)
    with pytest.warns(KernelWarning, match="dropout"):
        assert_alike(gradients_of(model.train(), inputs), gradients_of(stock.train(), inputs))
    assert all(name.endswith(".attn") for name, _ in report.fallbacks)


def test_fp64_falls_back_and_gives_the_stock_bits():
    model, stock, _ = both("t5")
    inputs = inputs_for(model)
    with pytest.warns(KernelWarning, match="float64"):
        assert torch.equal(*(each.double()(**inputs).logits for each in (model, stock)))


def test_hooks_and_hidden_states_need_no_fallback():
    model, stock, report = both("gpt2")
    for each in (model, stock):
        block = each.transformer.h[0]
        block.ln_2.register_forward_hook(lambda _module, _inputs, result: result * 2)
        block.attn.c_attn.register_forward_pre_hook(lambda _module, inputs: inputs[0] + 1)
    inputs = inputs_for(model)
    assert_close(*(torch.stack(each(**inputs, output_hidden_states=True).hidden_states) for each in (model, stock)))
    assert not report.fallbacks


@pytest.mark.parametrize("weights", ["int8", pytest.param("q8_0", marks=pytest.mark.slow)])
def test_rounded_weights_of_conv1d(weights):
    model, stock = built("gpt2"), built("gpt2")
    inputs = inputs_for(model)
    exact = stock(**inputs).logits
    for layer in stock.modules():
        if isinstance(layer, nn.Linear | transformers.Conv1D):
            step = layer.weight.abs().amax(int(isinstance(layer, nn.Linear)), keepdim=True) / 127
            layer.weight = nn.Parameter((layer.weight / step).round() * step)
    report = pypto_gym.patch(model, weights=weights)
    actual = model(**inputs).logits
    assert error(actual, exact) > 1e-3 and not report.fallbacks
    assert_close(actual, stock(**inputs).logits, 1e-4 if weights == "int8" else ACTIVATIONS_IN_INT8)


def test_a_layer_that_its_adapter_refuses_gets_what_any_model_gets():
    model, stock = (tiny("llama", hidden_act="relu2") for _ in range(2))
    for each in (model, stock):
        each.model.layers[0].self_attn.unknown = nn.Parameter(torch.zeros(4))
    report, ids = pypto_gym.patch(model), tokens(2, 9)
    assert report.replaced["model.layers.0.self_attn"] == "AttentionFunction"
    assert report.replaced["model.layers.0.mlp.act_fn"] == "Traced"
    assert report.left["model.layers.0.self_attn"] == "Attention does not know its 'unknown'"
    assert_close(model(ids).logits, stock(ids).logits)
    assert report.adapter_would_add and not pypto_gym.patch(tiny("llama")).adapter_would_add


class Renamed(nn.Linear):
    pass


class Doubled(nn.Linear):
    def forward(self, input):
        return super().forward(input) * 2


def test_a_linear_layer_goes_by_its_code():
    normalised = nn.utils.parametrizations.weight_norm(nn.Linear(32, 32))
    model, x = nn.Sequential(Renamed(32, 32), Doubled(32, 32), normalised), torch.randn(2, 5, 32)
    expected = model(x)
    assert pypto_gym.patch(model).replaced == {"0": "Linear"}
    assert_close(model(x), expected)


def test_what_is_refused():
    with pytest.raises(
        ModelError, match="nothing to replace in this Sequential. 0 is left, because it only copies rows"
    ):
        pypto_gym.patch(nn.Sequential(nn.Embedding(3, 3), nn.Dropout()))
    with pytest.raises(ModelError, match="kv_cache applies only to .* a full adapter"):
        pypto_gym.patch(built("gpt2"), kv_cache="int8")
