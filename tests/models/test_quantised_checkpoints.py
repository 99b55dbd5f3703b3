"""Checkpoints in the GPTQ, AWQ, compressed-tensors and FP8 layouts."""

import itertools
import json
import re
from pathlib import Path

import pytest
import safetensors.torch
import torch
from quantised_checkpoints import announce, awq, compressed, fp8, gptq, save_quantised, write
from tiny_models import ACTIVATIONS_IN_INT8, ALIGNED, assert_close, logits_in_chunks, median_error, tiny, tokens

import pypto_gym
from pypto_gym.models import ModelError, load
from pypto_gym.models._packed_weight import PackedWeight

slow = pytest.mark.slow
LAYOUTS = {
    "gptq": gptq(),
    "gptq, act-order": gptq(sym=False, desc_act=True),
    "awq": awq(),
    "pack-quantized": compressed("pack-quantized", num_bits=4, strategy="group", group_size=32, symmetric=False),
    "fp8, blocks": fp8([48, 32]),
}
MORE_LAYOUTS = {
    "gptq v2": gptq(sym=False, checkpoint_format="gptq_v2"),
    "gptq, 8 bits, per channel": gptq(8, -1, sym=False),
    "gptq, 2 bits": gptq(2, 16, sym=False),
    "gptq, groups of 8": gptq(group_size=8),
    "gptq, a short last group": gptq(group_size=48),
    "gptq, act-order, a short last group": gptq(group_size=40, sym=False, desc_act=True),
    "gptq, groups longer than rows": gptq(group_size=128),
    "pack-quantized, 8 bits": compressed("pack-quantized", num_bits=8, strategy="channel"),
    "pack-quantized, per tensor": compressed("pack-quantized", num_bits=4, strategy="tensor", symmetric=False),
    "int-quantized": compressed("int-quantized", num_bits=8, strategy="channel"),
    "int-quantized, 4 bits": compressed("int-quantized", num_bits=4, strategy="group", group_size=16, symmetric=False),
    "float-quantized": compressed("float-quantized", type="float", strategy="channel"),
    "float-quantized, blocks": compressed("float-quantized", type="float", strategy="block", block_structure=[16, 32]),
    "fp8, per tensor": fp8(),
    "fp8, per row": fp8(is_per_row=True),
    "fp8, ragged blocks": fp8([128, 48]),
}
UP = "model.layers.0.mlp.up_proj"


def assert_same_weights(model, expected, tolerance=1e-5):
    actual = dict(model.named_parameters(remove_duplicate=False))
    modules = model.named_modules(remove_duplicate=False)
    actual |= {name: each.dequantize() for name, each in modules if isinstance(each, PackedWeight)}
    for name, weight in expected.named_parameters(remove_duplicate=False):
        halves = [name.replace("gate_up", half) for half in ("gate", "up")]
        assert_close(
            actual[name] if name in actual else torch.cat([actual[each] for each in halves], 1), weight, tolerance
        )


def assert_runs_fused(model, expected):
    ids, report = tokens(2, 8), pypto_gym.patch(model)
    assert median_error(logits_in_chunks(model, ids, [5, 1, 1, 1]), expected(ids).logits) < ACTIVATIONS_IN_INT8
    assert not report.fallbacks and model.model.forward.fused._only_launches


@pytest.mark.parametrize("layout", [*LAYOUTS, *(pytest.param(name, marks=slow) for name in MORE_LAYOUTS)])
def test_a_layout_loads_with_its_values(tmp_path, layout):
    _, expected = save_quantised(tiny("qwen3", **ALIGNED), tmp_path, (LAYOUTS | MORE_LAYOUTS)[layout])
    model = load(tmp_path)
    assert_same_weights(model, expected)
    layer, stock, x = model.get_submodule(UP), expected.get_submodule(UP), torch.randn(3, 64)
    assert_close(layer(x), stock(x), 1e-5 if re.match("f", layout) else 0.05)
    assert sum(each.nbytes for each in layer.buffers()) < stock.weight.nbytes * 0.4


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("qwen3_moe", "gptq, act-order"),
        pytest.param("qwen3_moe", "pack-quantized", marks=slow),
        pytest.param("minimax_m2", "fp8, blocks", marks=slow),
        pytest.param("deepseek_v2", "awq", marks=slow),
        pytest.param("llama", "gptq", marks=slow),
    ],
)
def test_a_sharded_checkpoint_runs_fused(tmp_path, name, layout):
    stock = tiny(name, **ALIGNED | ({"kv_lora_rank": 32, "num_key_value_heads": 4} if "deepseek" in name else {}))
    stock.generation_config.eos_token_id = [5, 7]
    matrices = re.compile(r"(_proj|_proj_with_mqa|\.w[123]|mlp\.gate)\.weight$")
    _, expected = save_quantised(stock, tmp_path, LAYOUTS[layout], 3, matrices)
    model = load(tmp_path)
    assert model.generation_config.eos_token_id == [5, 7] and not model.training
    assert_same_weights(model, expected)
    assert_runs_fused(model, expected)


@pytest.mark.parametrize("rows", [3, 21])
def test_fp8_blocks_multiply_bf16(tmp_path, rows):
    _, expected = save_quantised(tiny("qwen3", **ALIGNED), tmp_path, LAYOUTS["fp8, blocks"])
    layer, x = load(tmp_path, dtype=torch.bfloat16).get_submodule(UP), torch.randn(rows, 64).bfloat16()
    assert_close(layer(x).float(), expected.get_submodule(UP)(x.float()), 0.02)


def test_fp8_experts_may_be_stored_as_stacks(tmp_path):
    tensors, expected = save_quantised(tiny("qwen3_moe", **ALIGNED), tmp_path, fp8([16, 32]))
    for layer, part in itertools.product(range(2), ("", "_scale_inv")):
        home = f"model.layers.{layer}.mlp.experts"
        gate, up, down = (
            torch.stack([tensors.pop(f"{home}.{expert}.{kind}_proj.weight{part}") for expert in range(8)])
            for kind in ("gate", "up", "down")
        )
        tensors |= {f"{home}.gate_up_proj{part}": torch.cat([gate, up], 1), f"{home}.down_proj{part}": down}
    write(tmp_path, tensors)
    assert_same_weights(load(tmp_path), expected)


@slow
def test_the_names_of_a_vision_model_are_mapped(tmp_path):
    stock = tiny("qwen2_5_vl")
    tensors, expected = save_quantised(stock, tmp_path, fp8([16, 16]))
    assert "model.layers.0.mlp.up_proj.weight_scale_inv" in tensors
    assert_same_weights(load(tmp_path), expected)


@pytest.mark.parametrize(
    ("sample", "layout"), [("gptq_4_act_order", gptq(sym=False, desc_act=True)), ("gptq_8", gptq(8)), ("awq", awq())]
)
def test_a_matrix_that_its_makers_code_packed(tmp_path, sample, layout):
    samples = safetensors.torch.load_file(Path(__file__).with_name("makers_samples.safetensors"))
    parts = {name.partition(".")[2]: each for name, each in samples.items() if name.startswith(f"{sample}.")}
    values = parts.pop("values")
    only = re.compile(r"layers\.0\..*k_proj.weight")
    save_quantised(tiny("qwen3", **ALIGNED), tmp_path, (layout[0], lambda _: (parts, values.float())), 1, only)
    weight = load(tmp_path).model.layers[0].self_attn.k_proj.weight.dequantize()
    torch.testing.assert_close(weight.half(), values)


def test_a_zero_point_of_zero_wraps_in_gptq(tmp_path):
    stock = tiny("qwen3", **ALIGNED)
    stock.get_submodule(UP).weight[::3].abs_()
    _, expected = save_quantised(stock, tmp_path, LAYOUTS["gptq, act-order"])
    assert_same_weights(load(tmp_path), expected)


def test_autogptqs_own_files(tmp_path):
    _, expected = save_quantised(tiny("qwen3", **ALIGNED), tmp_path, gptq())
    announce(tmp_path, None)
    for weights in (None, "int8"):
        with pytest.raises(ModelError, match=r"such as model.layers.0.mlp.down_proj.qweight, but .* no quantization_"):
            load(tmp_path, weights=weights)
    (tmp_path / "quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": 32}))
    (tmp_path / "model.safetensors").rename(tmp_path / "gptq_model-4bit-32g.safetensors")
    assert_same_weights(load(tmp_path), expected)


def test_a_quantised_head_is_not_tied_and_floats_may_be_quantised_too(tmp_path):
    stock = tiny("qwen3", **ALIGNED | {"tie_word_embeddings": False, "vocab_size": 208})
    _, expected = save_quantised(stock, tmp_path, gptq(), 1, re.compile(r"(_proj|lm_head)\.weight"))
    stock.config.tie_word_embeddings = True
    stock.config.save_pretrained(tmp_path)
    announce(tmp_path, gptq()[0])
    assert_same_weights(load(tmp_path), expected)
    model = load(tmp_path, weights="int8")
    assert isinstance(model.model.embed_tokens.weight, PackedWeight)
    assert_same_weights(model, expected, 0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes"}, r"config.json', line \d+ .* method 'bitsandbytes' is not supported"),
        ({"bits": 4}, 'has no "quant_method"'),
        ("gptq", "must be an object"),
        (gptq(checkpoint_format="marlin")[0], "GPTQ layout 'marlin' is not supported"),
        (gptq(3)[0], "width 3 is not supported"),
        (gptq(group_size="32")[0], "a size must be a positive integer"),
        (awq()[0] | {"version": "GEMV"}, "AWQ layout 'gemv' is not supported"),
        (awq()[0], r"qweight is \[\d+, \d+\], but the config makes it"),
        (fp8()[0], "qweight is I32, in a layout that 'fp8' is not known to have"),
        (LAYOUTS["pack-quantized"][0] | {"format": "nvfp4-pack-quantized"}, "'nvfp4-pack-quantized' is not supported"),
        (LAYOUTS["pack-quantized"][0] | {"transform_config": {"a": 1}}, "transformed weights are not supported"),
    ],
)
def test_an_unknown_layout_is_named(tmp_path, settings, message):
    save_quantised(tiny("qwen3", **ALIGNED), tmp_path, gptq())
    announce(tmp_path, settings)
    with pytest.raises(ModelError, match=message):
        load(tmp_path)


def test_a_zero_point_that_could_be_read_in_two_ways_is_refused(tmp_path):
    settings, encode = gptq()
    settings |= {"meta": {"quantizer": ["gptqmodel:2.0.0"]}}
    tensors, expected = save_quantised(tiny("qwen3", **ALIGNED), tmp_path, (settings, encode))
    assert_same_weights(load(tmp_path), expected)
    name = "model.layers.0.mlp.up_proj.qzeros"
    write(tmp_path, tensors | {name: tensors[name] | 15}, 1)
    with pytest.raises(ModelError, match=r"up_proj\.qzeros has a 0, .*'gptq_v2'"):
        load(tmp_path)


EXPERT = "model.layers.1.mlp.experts.3.up_proj"
DAMAGE = {
    "up_proj.qweight lacks its 'qzeros'": lambda tensors: tensors.pop(f"{EXPERT}.qzeros"),
    "lacks one of the 8 experts of model.layers.1.mlp.experts.up_proj: number 3": lambda tensors: [
        tensors.pop(name) for name in list(tensors) if name.startswith(EXPERT)
    ],
    "lacks 1 of the model's weights, such as model.layers.0.self_attn.q_proj.weight": lambda tensors: tensors.pop(
        "model.layers.0.self_attn.q_proj.qweight"
    ),
    "up_proj.scales is damaged": lambda tensors: tensors[f"{EXPERT}.scales"][0, 0].fill_(torch.nan),
    "up_proj.g_idx is damaged": lambda tensors: tensors[f"{EXPERT}.g_idx"].zero_(),
    "up_proj.scales is [2, 7], which does not fit": lambda tensors: tensors.update(
        {f"{EXPERT}.scales": torch.ones(2, 7)}
    ),
    "up_proj.qweight is not quantised as the first expert": lambda tensors: tensors[f"{EXPERT}.qzeros"][0].zero_(),
    "up_proj.twist is no part of a layout": lambda tensors: tensors.update({f"{EXPERT}.twist": torch.ones(1)}),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_tensor_is_named(tmp_path, message):
    tensors, _ = save_quantised(tiny("qwen3_moe", **ALIGNED), tmp_path, gptq())
    DAMAGE[message](tensors)
    write(tmp_path, tensors)
    with pytest.raises(ModelError, match=re.escape(message)):
        load(tmp_path)


def test_a_truncated_or_missing_shard_is_named(tmp_path):
    save_quantised(tiny("qwen3", **ALIGNED), tmp_path, gptq(), 2)
    shard = tmp_path / "model-1.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ModelError, match=r"model-1.safetensors' is truncated or damaged"):
        load(tmp_path)
    shard.unlink()
    with pytest.raises(ModelError, match=r"names the file 'model-1.safetensors', which is missing"):
        load(tmp_path)
