"""`weights=` in llama.cpp's formats, given to `load` and to `patch`."""

import copy
import ctypes
import importlib.util
import pickle
import re
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from tiny_models import ALIGNED, assert_close, error, logits_in_chunks, median_error, tiny, tokens

import pypto_gym
from pypto_gym.models import ModelError, _quantising, load
from pypto_gym.models._packed_weight import PackedWeight, in_floats
from pypto_gym.models._recipes import Recipe, recipe_for
from tilewright import KernelWarning

slow = pytest.mark.slow
DOWN = "model.layers.1.mlp.down_proj.weight"


def restored(weight, format):
    return in_floats(_quantising.quantise(weight, format), weight.shape[-1], torch.float32)


def by_gguf(weight, format):
    kind = gguf.GGMLQuantizationType[format.upper()]
    return torch.from_numpy(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind))


def by_llama_cpp(weight, format):
    package = importlib.util.find_spec("llama_cpp") or pytest.skip("llama-cpp-python is not installed")
    library = ctypes.CDLL(str(Path(package.origin).parent / "lib" / "libggml-base.so"))
    kind, (rows, columns) = gguf.GGMLQuantizationType[format.upper()], weight.shape
    raw = np.empty(gguf.quant_shape_to_byte_shape(weight.shape, kind), np.uint8)
    pointers, sizes = (
        map(ctypes.c_void_p, (weight.data_ptr(), raw.ctypes.data)),
        map(ctypes.c_int64, (0, rows, columns)),
    )
    library.ggml_quantize_chunk(int(kind), *pointers, *sizes, None)
    return torch.from_numpy(gguf.dequantize(raw, kind))


@pytest.mark.parametrize("format", ["q8_0", "q4_0", pytest.param("q5_0", marks=slow)])
def test_the_simple_formats_have_ggufs_values(monkeypatch, format):
    monkeypatch.setattr(_quantising, "_CHUNK_ELEMENTS", 1024)
    weight = torch.randn(37, 64, generator=torch.Generator().manual_seed(0))
    weight[3] = 0
    assert torch.equal(restored(weight, format), by_gguf(weight, format))


@pytest.mark.parametrize(("format", "most"), [("q4_k", 0.072), ("q6_k", 0.0175)])
def test_the_search_keeps_odd_rows(format, most):
    """`most` is llama.cpp's RMS error on normal weights."""
    weight = torch.randn(37, 512)
    assert (restored(weight, format) - weight).square().mean().sqrt() < most
    weight[0], weight[1], weight[2], weight[3], weight[4, 5] = 0, 3, -3, weight[3].abs(), torch.nan
    weight[5, :256], weight[6, 40] = weight[5, :256] * 1e-3, 100
    actual = restored(weight, format)
    assert not actual[0].any() and actual[4, 5].isnan() and not actual[5:].isnan().any()
    for row in (weight[1], weight[2], weight[3], weight[5, :256], weight[6, 40:41]):
        at = row.storage_offset()
        assert error(actual.flatten()[at : at + len(row)], row) < most * 4


@pytest.mark.parametrize("format", ["q4_k", "q6_k"])
@pytest.mark.parametrize("freedom", [3.0, 100.0], ids=["heavy tails", "normal"])
def test_the_search_loses_no_more_than_llama_cpps(format, freedom):
    weight = torch.distributions.StudentT(freedom).sample((101, 512)) / 50
    ours, theirs = (each(weight, format) - weight for each in (restored, by_llama_cpp))
    assert ours.norm() < theirs.norm()


def test_the_mixes_are_llama_cpps():
    """From files that llama.cpp made of Qwen3-0.6B's sizes and of SmolLM2-135M."""
    recipe = Recipe("q4_k_m", "model.", 28, is_tied=True)
    for name in ("self_attn.v_proj.weight", "mlp.down_proj.weight", "mlp.experts.down_proj"):
        finer = [layer for layer in range(28) if recipe.format_for(f"model.layers.{layer}.{name}", 1024) == "q6_k"]
        assert finer == [0, 1, 2, 5, 8, 11, 14, 17, 20, 23, 24, 25, 26, 27]
    names = "model.embed_tokens.weight", "model.layers.0.self_attn.q_proj.weight", DOWN
    assert [recipe.format_for(name, 1024) for name in names] == ["q6_k", "q4_k", "q6_k"]
    assert [recipe.format_for(name, 576) for name in names] == ["q8_0", "q5_0", "q8_0"]
    assert [Recipe("q4_0", "model.", 28, True).format_for(name, 1024) for name in names] == ["q6_k", "q4_0", "q4_0"]
    assert Recipe("q4_k_m", "model.", 28, False).format_for(names[0], 1024) == "q4_k"


def test_a_vision_tower_and_routers_stay_in_floats():
    recipe = recipe_for(tiny("qwen3_vl"), "q4_0")
    assert recipe == Recipe("q4_0", "model.language_model.", 2, is_tied=False)
    assert not recipe.format_for("model.visual.blocks.0.attn.qkv.weight", 64)
    assert not recipe.format_for("model.language_model.layers.0.mlp.shared_expert_gate.weight", 64)


def rounded_by_gguf(model, skip=()):
    """To Q4_0, whose head is Q8_0 if its rows are short."""
    for name, weight in model.named_parameters():
        if weight.dim() > 1 and not name.endswith(("gate.weight", *skip)):
            is_head = weight is model.lm_head.weight
            weight.copy_(by_gguf(weight, "q8_0" if is_head else "q4_0"))
    return model


@pytest.mark.parametrize(
    "name", ["qwen3", pytest.param("qwen3_moe", marks=slow), pytest.param("gemma4_text", marks=slow)]
)
def test_load_quantises_as_it_reads(tmp_path, name):
    stock, ids = tiny(name, **ALIGNED | ({"global_head_dim": 16} if "gemma" in name else {})), tokens(2, 8)
    stock.save_pretrained(tmp_path, max_shard_size="100KB")
    model = load(tmp_path, weights="q4_0")
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert all(each.dim() == 1 or name.endswith("gate.weight") for name, each in model.named_parameters())
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == stock.config.tie_word_embeddings
    expected = rounded_by_gguf(stock)(ids).logits
    for name, weight in model.named_modules():
        if isinstance(weight, PackedWeight):
            assert torch.equal(weight.dequantize(), stock.get_parameter(name))
    report = pypto_gym.patch(model, weights="q4_0")
    assert median_error(logits_in_chunks(model, ids, [5, 1, 1, 1]), expected) < 0.1 and not report.fallbacks


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_load_takes_int8(tmp_path, file):
    stock, ids = tiny("qwen3"), tokens(1, 8)
    stock.config.save_pretrained(tmp_path)
    state = {name: each.clone() for name, each in stock.state_dict().items()}
    (torch.save if file.endswith("bin") else safetensors.torch.save_file)(state, tmp_path / file)
    model = load(tmp_path, weights="int8")
    assert model.lm_head.weight is model.model.embed_tokens.weight and model.name_or_path == str(tmp_path)
    for weight in stock.parameters():
        if weight.dim() > 1:
            step = weight.abs().amax(-1, keepdim=True) / 127
            weight.copy_((weight / step).round() * step)
    assert_close(model(ids).logits, stock(ids).logits)


def test_load_refuses_a_bad_request_or_checkpoint(tmp_path):
    stock = tiny("qwen3", **ALIGNED)
    stock.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="one of 'int8', 'q8_0', 'q4_0', 'q4_k_m', not 'Q4'"):
        load(tmp_path, weights="Q4")
    with pytest.raises(ModelError, match="give weights= to patch"):
        load(tmp_path, weights="q4_0", tensor_parallel=True)
    stock.config.intermediate_size = 96
    stock.config.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=r"_proj.weight is \[64, 64\], but the config makes it \[(96, 64|64, 96)\]"):
        load(tmp_path, weights="q4_0")
    stock.config.intermediate_size = 64
    stock.save_pretrained(
        tmp_path, state_dict={name: each for name, each in stock.state_dict().items() if name != DOWN}
    )
    with pytest.raises(ModelError, match=re.escape(f"lacks 1 of the model's weights, such as {DOWN}")):
        load(tmp_path, weights="q4_0")


def test_rows_that_no_block_divides_stay_in_floats_with_a_warning():
    model, ids = tiny("qwen3"), tokens(1, 5)
    with pytest.warns(KernelWarning, match="15 weights stay in floats, such as model.embed_tokens.weight"):
        pypto_gym.patch(model, weights="q4_k_m")
    assert_close(model(ids).logits, tiny("qwen3")(ids).logits)


@pytest.mark.parametrize("name", ["llama", pytest.param("qwen3_moe", marks=slow)])
def test_patch_multiplies_by_a_copy_and_unpatch_restores(name):
    (model, stock), ids = (tiny(name, **ALIGNED) for _ in range(2)), tokens(2, 8)
    before, report = stock(ids).logits, pypto_gym.patch(model, weights="q4_0")
    actual = logits_in_chunks(model, ids, [5, 1, 1, 1])
    expected = rounded_by_gguf(stock, skip=["embed_tokens.weight"])(ids).logits
    assert median_error(actual, expected) < 0.1 < median_error(actual, before)
    assert not report.fallbacks and "rounded to q4_0" in str(report)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(logits_in_chunks(other, ids, [5, 1, 1, 1]), actual)
    pypto_gym.unpatch(model)
    assert torch.equal(model(ids).logits, before)


def test_generating_leaves_the_copy_of_a_tied_head_alone(monkeypatch):
    model = tiny("qwen3", **ALIGNED)
    pypto_gym.patch(model, weights="q4_0")
    monkeypatch.setattr(_quantising, "_rounded", lambda *_: pytest.fail("a weight was rounded again"))
    for _ in range(2):
        assert model.generate(tokens(1, 5), max_new_tokens=4, do_sample=False).shape == (1, 9)


@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
@pytest.mark.parametrize("is_unseen", [False, True])
@pytest.mark.parametrize("weights", ["q4_0", pytest.param("q4_k_m", marks=slow)])
def test_the_copy_follows_a_write_between_two_steps(weights, is_unseen):
    sizes = ALIGNED | ({"intermediate_size": 256} if weights == "q4_k_m" else {})
    (model, fresh), ids = (tiny("qwen3", **sizes) for _ in range(2)), tokens(1, 9)
    view = model.get_parameter(DOWN).detach().numpy() if is_unseen else None
    fresh.get_parameter(DOWN).mul_(-2)
    for each in (model, fresh):
        pypto_gym.patch(each, weights=weights)
    cache = transformers.DynamicCache(config=model.config)
    logits_in_chunks(model, ids, [5, 1, 1, 1], cache=cache)
    (view if is_unseen else model.get_parameter(DOWN).data).__imul__(-2)
    actual = model(ids[:, 8:], cache=cache).logits
    assert_close(actual, logits_in_chunks(fresh, ids, [5, 1, 1, 1, 1])[:, 8:], 0.02)
