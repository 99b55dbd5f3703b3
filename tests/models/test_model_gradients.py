"""A patched model stays fused when gradients are on. The stock model's gradients are the oracle."""

import contextlib
import copy
import weakref

import pytest
import torch
import transformers
from test_lora import wrapped
from test_packed_modules import packed_pair
from tiny_models import (
    ALIGNED,
    MODELS,
    assert_alike,
    assert_close,
    left_padded,
    logits_in_chunks,
    pair,
    tiny,
    tokens,
    with_image,
)

import pypto_gym
from pypto_gym.models import _verifying
from tilewright import KernelWarning

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def gradients(model, mode=contextlib.nullcontext, **inputs):
    """By name, with the logits. The loss weighs each logit differently."""
    inputs = inputs or {"input_ids": torch.arange(1, 19).view(2, 9)}
    model.zero_grad()
    torch.manual_seed(1)
    with torch.enable_grad():
        with mode():
            logits = model(**inputs).logits
        factors = torch.randn(logits.shape)
        if inputs.get("attention_mask") is not None:
            factors *= inputs["attention_mask"][..., None]
        (logits * factors).sum().backward()
    found = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    return found | {"logits": logits.detach() * (factors != 0)}


def assert_trains_alike(model, stock, tolerance=1e-4, **inputs):
    assert_alike(gradients(model, **inputs), gradients(stock, **inputs), tolerance)


def autocast():
    return torch.autocast("cpu", torch.bfloat16)


def small(name="llama", dtype=torch.float32, **changes):
    """A patched model of one layer, a stock copy, and the report."""
    model, stock = (tiny(name, dtype, **{"num_hidden_layers": 1} | changes).train() for _ in range(2))
    return model, stock, pypto_gym.patch(model)


def test_compiled_kernels_follow_an_optimiser():
    model, stock, report = small("qwen3")
    optimisers = [torch.optim.SGD(each.parameters(), 1e-3) for each in (model, stock)]
    fused = model.model.layers[0].forward.fused
    for _ in range(3):
        assert_trains_alike(model.train(), stock)
        for each in optimisers:
            each.step()
    assert model.model.layers[0].forward.fused is fused and not report.fallbacks


@pytest.mark.parametrize("name", [name if name == "gemma2" else pytest.param(name, marks=slow) for name in MODELS])
def test_each_family_with_padding(name, interpreted):
    model, stock, report = pair(name)
    ids, mask = left_padded(9, 5)
    assert_trains_alike(model.train(), stock.train(), 3e-4, input_ids=ids, attention_mask=mask)
    assert not report.fallbacks


@slow
@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss", "deepseek_v2", "qwen3_next"])
def test_compiled_over_several_tiles(name):
    model, stock, report = pair(name)
    assert_trains_alike(model, stock, 1e-3, input_ids=tokens(2, 300))
    assert not report.fallbacks


@slow
@pytest.mark.parametrize("name", ["gemma3", "qwen2_5_vl", "qwen3_vl"])
def test_images(name, interpreted):
    model, stock, report = pair(name)
    assert_trains_alike(model, stock, 3e-4, **with_image(model))
    assert not report.fallbacks


@pytest.mark.parametrize("attention", ["sdpa", pytest.param("eager", marks=slow)])
def test_packed_sequences_stay_apart(attention, interpreted):
    model, stock, report = small("mistral", attn_implementation=attention)
    positions = torch.cat([torch.arange(8), torch.arange(3), torch.arange(2)])[None]
    inputs = {"input_ids": tokens(1, 13), "position_ids": positions, "use_cache": False}
    assert_trains_alike(model, stock, **inputs)
    alone = model(inputs["input_ids"][:, 8:11]).logits
    assert_close(gradients(model, **inputs)["logits"][:, 8:11], alone)
    assert not report.fallbacks


@pytest.mark.parametrize("name", ["qwen2", *(pytest.param(each, marks=slow) for each in ("qwen3_next", "deepseek_v2"))])
def test_gradients_pass_through_a_cache(name, interpreted):
    model, stock, report = pair(name)
    ids = tokens(1, 13)
    with torch.enable_grad():
        cache = model(ids[:, :9]).cache
        model(ids[:, 9:10], cache=cache)
    actual = gradients(model, input_ids=ids[:, 10:12], cache=cache)
    assert_alike(actual, gradients(stock, input_ids=ids[:, :12], logits_to_keep=2), 3e-4)
    assert_close(model(ids[:, 12:], cache=cache).logits, stock(ids).logits[:, 12:])
    assert not report.fallbacks


@pytest.mark.parametrize("is_patched_first", [False, pytest.param(True, marks=slow)])
def test_lora_draws_pefts_dropout_for_each_adapter(is_patched_first, interpreted):
    model, stock = (tiny("llama", num_hidden_layers=1) for _ in range(2))
    report = pypto_gym.patch(model) if is_patched_first else None
    model, stock = (wrapped(each, lora_dropout=0.3) for each in (model, stock))
    for each in (model, stock):
        wrapped(each, "second", r=3, lora_dropout=0.1, lora_bias=True, target_modules=["up_proj", "k_proj"])
        each.base_model.set_adapter(["default", "second"])
    report = report or pypto_gym.patch(model)
    assert_trains_alike(model.train(), stock.train())
    assert not report.fallbacks


@slow
def test_generating_draws_lora_dropout_at_each_step():
    model, stock = (wrapped(tiny("llama"), lora_dropout=0.3).train() for _ in range(2))
    report, ids, found = pypto_gym.patch(model), tokens(1, 9), []
    for each in (model, stock):
        torch.manual_seed(0)
        found.append(logits_in_chunks(each, ids, [4, 1, 1, 1, 1, 1]))
    assert_close(*found)
    assert not report.fallbacks


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(is_reentrant, interpreted):
    model, stock = (wrapped(tiny("llama", num_hidden_layers=1), lora_dropout=0.2).train() for _ in range(2))
    report, calls = pypto_gym.patch(model), []
    for each in (model, stock):
        each.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
        each.enable_input_require_grads()
    model.get_decoder().layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(None))
    assert_trains_alike(model, stock)
    assert len(calls) == 2 and not report.fallbacks


@slow
def test_a_checkpoint_repeats_the_fallback_for_router_logits(interpreted):
    model, stock, _ = small("mixtral")
    for each in (model, stock):
        each.gradient_checkpointing_enable({"use_reentrant": False})
    with pytest.warns(KernelWarning, match="output_router_logits"):
        assert_trains_alike(model, stock, input_ids=tokens(2, 7), output_router_logits=True)


@slow
def test_another_release_is_verified_inside_a_checkpoint(interpreted, monkeypatch):
    monkeypatch.setattr(_verifying, "_TESTED", "0")
    model, stock = (wrapped(tiny("llama", num_hidden_layers=1), lora_dropout=0.2).train() for _ in range(2))
    report = pypto_gym.patch(model)
    assert_trains_alike(model, stock, 0.05, mode=autocast)
    for each in (model, stock):
        each.gradient_checkpointing_enable({"use_reentrant": False})
    assert_trains_alike(model, stock)
    assert not report.fallbacks


SIXTEEN_BITS = ["gemma3_text", "olmo2", "granite", "phi3", "qwen3_5_text"]


@pytest.mark.parametrize("name", ["qwen3", *(pytest.param(each, marks=slow) for each in SIXTEEN_BITS)])
@pytest.mark.parametrize(
    ("dtype", "mode"), [(torch.float32, autocast), pytest.param(torch.bfloat16, contextlib.nullcontext, marks=slow)]
)
def test_bf16_is_as_near_to_fp32_as_the_stock_model_is(name, dtype, mode, interpreted):
    model, stock, report = pair(name, dtype)
    exact = gradients(tiny(name, dtype).float())
    actual, expected = (gradients(each, mode) for each in (model, stock))
    assert_alike(actual, expected, 0.15)
    ours, theirs = (
        sum((each[name] - exact[name]).norm() / exact[name].norm() for name in exact) for each in (actual, expected)
    )
    assert 0.2 * theirs < ours < 1.2 * theirs and not report.fallbacks


@slow
@pytest.mark.parametrize("name", ["llama", "gemma2", "qwen3_moe", "deepseek_v2", "qwen3_next"])
def test_decoding_under_autocast(name):
    model, stock, report = pair(name)
    ids = tokens(2, 9)
    with autocast():
        actual, expected = (logits_in_chunks(each, ids, [7, 1, 1]) for each in (model, stock))
    assert actual.dtype == expected.dtype and (actual - expected).abs().median() < 0.03
    assert not report.fallbacks


@pytest.mark.parametrize("name", ["qwen3", pytest.param("qwen3_moe", marks=slow)])
def test_lora_over_packed_weights(name, interpreted):
    model, stock = (wrapped(each, target_modules=["v_proj", "o_proj"]) for each in packed_pair(name))
    for router in (each for each in (*model.modules(), *stock.modules()) if hasattr(each, "top_k")):
        router.top_k = 8  # All, so that rounding changes no choice.
    report = pypto_gym.patch(model)
    assert_trains_alike(model, stock, 0.1)
    assert not report.fallbacks


@slow
@pytest.mark.parametrize("is_loaded_so", [False, True])
@pytest.mark.parametrize("weights", ["int8", "q8_0"])
def test_lora_over_quantised_weights(weights, is_loaded_so, tmp_path):
    model, stock = tiny("llama", **ALIGNED), wrapped(tiny("llama", **ALIGNED))
    model.save_pretrained(tmp_path)
    model = wrapped(pypto_gym.models.load(tmp_path, weights=weights) if is_loaded_so else model)
    report = pypto_gym.patch(model, weights=None if is_loaded_so else weights)
    assert_trains_alike(model, stock, 0.1)
    assert_trains_alike(model, stock, 0.15, mode=autocast)
    assert not report.fallbacks


@slow
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_weights_that_are_trained_are_not_rounded(is_checkpointed, interpreted):
    model, stock = (tiny("llama", num_hidden_layers=1).train() for _ in range(2))
    pypto_gym.patch(model, weights="int8")
    ids = tokens(1, 5)
    before = model(ids).logits
    for each in (model, stock) if is_checkpointed else ():
        each.gradient_checkpointing_enable({"use_reentrant": True})
    assert_trains_alike(model, stock)
    for each in (model, stock):
        torch.optim.SGD(each.parameters(), 1e-3).step()
    assert_close(model(ids).logits, stock(ids).logits, 0.2)
    assert (model(ids).logits - before).abs().max() > 1


def test_a_layer_saves_neither_normed_inputs_nor_hidden_units(interpreted):
    model = small()[0]
    config, saved = model.config, {}
    weights = {each.untyped_storage().data_ptr() for each in model.parameters()}

    def count(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    x = torch.randn(2, 9, config.hidden_size, requires_grad=True)
    rotation, cache = model.model.rotary_emb(x, torch.arange(9)[None]), transformers.DynamicCache(config=config)
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda each: each):
        y = model.model.layers[0](x, position_embeddings=rotation, cache=cache)
    floats = sum(size for place, size in saved.items() if place not in weights) / (4 * 2 * 9)
    queries, keys = (config.head_dim * each for each in (config.num_attention_heads, config.num_key_value_heads))
    statistics, table = 2 * config.num_attention_heads, 2 * config.head_dim
    needed = 2 * config.hidden_size + 3 * queries + 2 * keys + 2 * config.intermediate_size + statistics + table
    assert y.requires_grad and floats <= needed


def test_a_step_leaves_nothing_alive(interpreted):
    model = small()[0]
    with torch.enable_grad():
        result = model(tokens(2, 9), output_hidden_states=True)
    held = [weakref.ref(each.untyped_storage()) for each in (result.cache.layers[0].keys, *result.hidden_states)]
    del result
    assert not any(each() is not None for each in held)


def test_hooks_see_what_the_stock_model_shows(interpreted):
    model, stock, report = small()
    seen = []
    for each in (model, stock):
        layer, own = each.model.layers[0], {}
        layer.register_forward_hook(lambda _module, _inputs, y, own=own: own.update(layer=y.detach()))
        layer.mlp.up_proj.register_full_backward_hook(lambda _module, _, dy, own=own: own.update(up=dy[0]))
        seen.append(own)
    with pytest.warns(KernelWarning, match="backward hook"):
        assert_trains_alike(model, stock)
    assert_alike(*seen)
    assert {name for name, _ in report.fallbacks} == {"model.layers.0", "model.layers.0.mlp"}


def test_attention_dropout_falls_back_in_attention_alone(interpreted):
    model, stock, report = small(attention_dropout=0.3)
    with pytest.warns(KernelWarning, match="dropout"):
        assert_trains_alike(model, stock)
    assert {name for name, _ in report.fallbacks} == {"model.layers.0", "model.layers.0.self_attn"}


@slow
def test_ddp_reduces_every_gradient(tmp_path, monkeypatch, interpreted):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, stock, report = small("qwen3")
    torch.distributed.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        with torch.enable_grad():
            both = [torch.nn.parallel.DistributedDataParallel(each) for each in (model, copy.deepcopy(stock))]
        for _ in range(3):  # A parameter that was left out fails the next step.
            assert_trains_alike(*both)
    finally:
        torch.distributed.destroy_process_group()
    assert not report.fallbacks
