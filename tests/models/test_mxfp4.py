"""gpt-oss's checkpoints, whose experts are in MXFP4. transformers' own dequantisation is the oracle."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import ACTIVATIONS_IN_INT8, logits_in_chunks, median_error, tiny, tokens
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import pypto_gym
from pypto_gym.models import ModelError, load

DOWN = "model.layers.1.mlp.experts.down_proj"


def checkpoint(folder, change=lambda tensors: None, method="mxfp4"):
    """Returns the model in floats."""
    stock = tiny("gpt_oss", hidden_size=64, intermediate_size=96, head_dim=16)
    stock.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, blocks.shape[:3], dtype=torch.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        stock.get_parameter(name).copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
    change(tensors)
    save_file(tensors, folder / "packed")
    (folder / "packed").replace(folder / "model.safetensors")
    quantisation = {"quantization_config": {"quant_method": method, "modules_to_not_convert": ["lm_head"]}}
    config = json.loads((folder / "config.json").read_text()) | (quantisation if method else {})
    (folder / "config.json").write_text(json.dumps(config))
    return stock


def test_the_experts_stay_in_four_bits(tmp_path):
    stock, ids = checkpoint(tmp_path), tokens(2, 9)
    model, expected = load(tmp_path), stock(ids).logits
    for name in ("gate_up_proj", "down_proj"):
        ours, theirs = (getattr(each.model.layers[1].mlp.experts, name) for each in (model, stock))
        assert torch.equal(ours.dequantize(), theirs.mT) and ours.words.nbytes < theirs.numel()
    assert median_error(model(ids).logits, expected) < ACTIVATIONS_IN_INT8
    report = pypto_gym.patch(model)
    assert median_error(logits_in_chunks(model, ids, [7, 1, 1]), expected) < ACTIVATIONS_IN_INT8
    assert report.replaced["model"] == "DecoderStack" and not report.fallbacks


def as_fp8(tensors):
    del tensors[f"{DOWN}_blocks"], tensors[f"{DOWN}_scales"]
    tensors |= {DOWN: torch.ones(8, 96, 64).to(torch.float8_e4m3fn), f"{DOWN}_scale": torch.ones(8, 1)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop(f"{DOWN}_scales"), "down_proj_blocks lacks its"),
        (lambda tensors: tensors.pop(f"{DOWN}_blocks"), "lacks 1 of the model's weights"),
        (lambda tensors: tensors.pop(f"{DOWN}_bias"), "lacks 1 of the model's weights"),
        (lambda tensors: tensors[f"{DOWN}_scales"][3, 5].fill_(255), "down_proj_scales is damaged"),
        (lambda tensors: tensors[f"{DOWN}_scales"][3].zero_(), "down_proj_scales is damaged"),
        (lambda tensors: tensors[f"{DOWN}_blocks"].resize_(8, 96, 2, 16), r"but the config makes it \[64, 3, 16\]"),
        (as_fp8, "these experts are read only in MXFP4"),
    ],
)
def test_a_bad_checkpoint_is_refused(change, message, tmp_path):
    checkpoint(tmp_path, change)
    with pytest.raises(ModelError, match=message):
        load(tmp_path)


def test_blocks_need_a_quantization_config(tmp_path):
    checkpoint(tmp_path, method=None)
    with pytest.raises(ModelError, match="has quantised tensors, such as .*_proj_blocks"):
        load(tmp_path)
