"""Models whose weights exist only in quantised form."""

import copy
import pickle

import peft
import pytest
import torch
from tiny_models import ACTIVATIONS_IN_INT8, assert_close, error, logits_in_chunks, median_error, tiny, tokens

import pypto
import pypto_gym
from pypto_gym.models import ModelError, _verifying
from pypto_gym.models._packed_modules import PackedEmbedding, PackedExperts, PackedLinear, install_packed


def to_codes(weight, **options):
    """Rounds the weight in place to 8 bits for each row, and packs that."""
    scale = weight.abs().amax(-1, keepdim=True).float() / 127
    codes = (weight / scale).round()
    weight.copy_(codes * scale)
    return pypto.repack(pypto.Quantized(codes.to(torch.int8), scale, **options))


def packed_pair(name, dtype=torch.float32, skip=()):
    """A model with packed weights, and a stock one that has their values."""
    model, stock, done = tiny(name, dtype), tiny(name, dtype), {}
    for path, weight in stock.named_parameters(remove_duplicate=False):
        parts = {path: weight}
        if path.endswith("experts.gate_up_proj"):
            parts = {path.replace("gate_up", kind): half for kind, half in zip(("gate", "up"), weight.chunk(2, 1))}
        for path, part in parts.items():
            if part.dim() > 1 and "conv1d" not in path and not path.endswith(skip):
                if part.data_ptr() not in done:
                    done[part.data_ptr()] = to_codes(part)
                install_packed(model, path, done[part.data_ptr()])
    return model, stock


@pytest.mark.parametrize(
    "name",
    [
        *("qwen3", "qwen3_moe"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("llama", "gemma4_text", "deepseek_v2", "qwen3_next")),
    ],
)
def test_packed_modules_run_unpatched_and_fused(name):
    (model, stock), ids, chunks = packed_pair(name), tokens(2, 9), [5, 1, 1, 1, 1]
    assert isinstance(model.model.embed_tokens, PackedEmbedding) and isinstance(model.lm_head, PackedLinear)
    expected = stock(ids).logits
    assert median_error(logits_in_chunks(model, ids, chunks), expected) < ACTIVATIONS_IN_INT8
    report = pypto_gym.patch(model)
    assert median_error(logits_in_chunks(model, ids, chunks), expected) < ACTIVATIONS_IN_INT8
    stock_report = pypto_gym.patch(stock)
    assert not report.fallbacks and (report.replaced, report.left) == (stock_report.replaced, stock_report.left)
    assert model.model.forward.fused._only_launches


def test_some_stacks_of_experts_may_stay_floats():
    (model, stock), ids = packed_pair("qwen3_moe", skip=("experts.up_proj",)), tokens(2, 9)
    experts = model.model.layers[0].mlp.experts
    assert isinstance(experts, PackedExperts) and isinstance(experts.up_proj, torch.nn.Parameter)
    assert median_error(model(ids).logits, stock(ids).logits) < ACTIVATIONS_IN_INT8
    report = pypto_gym.patch(model)
    assert median_error(model(ids).logits, stock(ids).logits) < ACTIVATIONS_IN_INT8 and not report.fallbacks


@pytest.mark.parametrize("is_patched", [False, True])
def test_a_packed_model_can_be_copied_pickled_and_cast(is_patched):
    (model, _), ids = packed_pair("qwen3"), tokens(1, 5)
    report = pypto_gym.patch(model) if is_patched else None
    expected = model.generate(ids, max_new_tokens=4, do_sample=False)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.to("cpu")):
        other.tie_weights()
        assert other.lm_head.weight is other.model.embed_tokens.weight
        assert torch.equal(other.generate(ids, max_new_tokens=4, do_sample=False), expected)
    wide, words = model(ids).logits, model.lm_head.weight.words.clone()
    narrow = model.to(torch.bfloat16)(ids).logits
    assert narrow.dtype is torch.bfloat16 and error(narrow, wide) < 0.3
    assert torch.equal(model.lm_head.weight.words, words) and not (report and report.fallbacks)
    assert model.to("meta").lm_head.weight.words.is_meta


@pytest.mark.slow
def test_packed_modules_stay_fused_under_another_release_of_transformers(monkeypatch):
    monkeypatch.setattr(_verifying, "_TESTED", "0")
    model, _ = packed_pair("qwen3", torch.float16)
    report = pypto_gym.patch(model)
    logits_in_chunks(model, tokens(2, 9), [7, 1, 1])
    assert not report.fallbacks


def test_a_packed_model_refuses_to_write_a_checkpoint(tmp_path):
    model, _ = packed_pair("qwen3")
    for each in (model, model.model, copy.deepcopy(model)):
        with pytest.raises(ModelError, match="quantised weights cannot be saved"):
            each.save_pretrained(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_a_state_loads_only_into_the_same_format():
    (model, stock), (other, _), ids = packed_pair("qwen3"), packed_pair("qwen3"), tokens(1, 5)
    name = "model.layers.0.mlp.up_proj.weight"
    install_packed(other, name, to_codes(-stock.get_parameter(name)))
    other.load_state_dict(model.state_dict())
    assert torch.equal(other(ids).logits, model(ids).logits)
    install_packed(other, name, to_codes(stock.get_parameter(name), zero_point=1))
    with pytest.raises(ModelError, match="up_proj.weight' in another quantised format"):
        other.load_state_dict(model.state_dict())


def test_a_weight_of_the_wrong_shape_is_refused():
    with pytest.raises(ModelError, match=r"lm_head.weight is \[16, 52\], but the model's config makes it \[211, 52\]"):
        install_packed(tiny("qwen3"), "lm_head.weight", to_codes(torch.randn(16, 52)))


def test_a_packed_weight_gives_copies_and_is_no_tensor():
    model, stock = packed_pair("qwen3")
    assert_close(model.lm_head.weight.dequantize(), stock.lm_head.weight)
    assert_close(model.lm_head.weight[-3, :], stock.lm_head.weight[-3, :])
    with pytest.raises(AttributeError, match="no tensor, and has no 'data'"):
        model.lm_head.weight.data.zero_()
    with pytest.raises(IndexError):
        model(torch.tensor([[211]]))


@pytest.mark.parametrize("name", ["qwen3", "qwen3_moe"])
def test_gradients_reach_a_lora_through_packed_weights(name):
    ids, gradients = tokens(1, 9), []
    for model in packed_pair(name):
        torch.manual_seed(0)
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False))
        with torch.enable_grad():
            model(ids, labels=ids).loss.backward()
        gradients.append(torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99
