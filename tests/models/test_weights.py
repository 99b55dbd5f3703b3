"""Weights that are written behind PyTorch's back, or that lie in unusual places."""

import copy
import weakref

import numpy as np
import peft
import pytest
import torch
import transformers
from tiny_models import assert_close, error, logits_in_chunks, tiny, tokens

import pypto_gym
from pypto_gym.models import _quantising
from tilewright import KernelWarning

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")

# The keys and values in the cache do not depend on these.
LAST = {"qwen3": "model.layers.1.mlp.down_proj.weight", "qwen3_moe": "model.layers.1.mlp.experts.down_proj"}


def fused_step(model, name):
    weight = model.get_parameter(name)
    weight.grad = torch.randn_like(weight)
    torch.optim.AdamW([weight], lr=0.2, fused=True).step()


def load(model, name, assign=False):
    model.load_state_dict({name: model.get_parameter(name) * -2}, strict=False, assign=assign)


def load_by_swapping(model, name):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        load(model, name)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


WRITES = {
    "data": lambda model, name: model.get_parameter(name).data.mul_(-2),
    "one column": lambda model, name: model.get_parameter(name).data[..., 5].fill_(3),
    "numpy": lambda model, name: model.get_parameter(name).detach().numpy().fill(0.1),
    "storage": lambda model, name: model.get_parameter(name).untyped_storage().fill_(0),
    "a fused optimiser": fused_step,
    "load_state_dict": load,
    "assign": lambda model, name: load(model, name, assign=True),
}
VIEWS = {
    "data": lambda weight: weight.data,
    "numpy": lambda weight: weight.detach().numpy(),
    "dlpack": lambda weight: np.from_dlpack(weight.detach()),
}


def assert_followed(model, write):
    """The last step, after the write, is that of a model which is patched only then."""
    ids, cache = tokens(1, 10), transformers.DynamicCache(config=model.config)
    before = logits_in_chunks(model, ids, [5, 1, 1, 1, 1, 1])[:, 9:]
    logits_in_chunks(model, ids, [5, 1, 1, 1, 1], cache=cache)
    write()
    actual = model(ids[:, 9:], cache=cache).logits
    fresh = type(model)(model.config).eval()
    fresh.load_state_dict(model.state_dict())
    pypto_gym.patch(fresh, weights="int8")
    assert error(actual, before) > 0.05
    assert_close(actual, logits_in_chunks(fresh, ids, [5, 1, 1, 1, 1, 1])[:, 9:])


@pytest.mark.parametrize(("name", "write"), [*(("qwen3", write) for write in WRITES), ("qwen3_moe", "data")])
def test_int8_follows_a_write(name, write):
    model = tiny(name)
    pypto_gym.patch(model, weights="int8")
    assert_followed(model, lambda: WRITES[write](model, LAST[name]))


@pytest.mark.parametrize("write", [load_by_swapping, WRITES["data"]])
def test_int8_follows_a_write_to_weights_that_are_mapped_from_a_file(tmp_path, write, recwarn):
    tiny("qwen3").save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    pypto_gym.patch(model, weights="int8")
    assert_followed(model, lambda: write(model, LAST["qwen3"]))
    assert not [each for each in recwarn if each.category is KernelWarning]


def test_int8_follows_a_write_to_inference_tensors():
    with torch.inference_mode():
        model = tiny("qwen3")
        pypto_gym.patch(model, weights="int8")
        assert_followed(model, lambda: load(model, LAST["qwen3"]))


@pytest.mark.parametrize("is_before_patch", [False, True])
@pytest.mark.parametrize(("name", "view"), [*(("qwen3", view) for view in VIEWS), ("qwen3_moe", "numpy")])
def test_int8_follows_a_write_through_an_earlier_view(name, view, is_before_patch):
    model = tiny(name)
    if not is_before_patch:
        pypto_gym.patch(model, weights="int8")
        model(tokens(1, 3))
    held = VIEWS[view](model.get_parameter(LAST[name]))
    if is_before_patch:
        pypto_gym.patch(model, weights="int8")
    assert_followed(model, lambda: held.__imul__(-2))


def test_int8_follows_a_write_to_the_array_that_a_weight_was_made_from():
    model, array = tiny("qwen3"), np.full((52, 76), 0.1, np.float32)
    model.get_parameter(LAST["qwen3"]).data = torch.from_numpy(array)
    pypto_gym.patch(model, weights="int8")
    with pytest.warns(KernelWarning, match="rounded to int8 in every call"):
        assert_followed(model, lambda: array[::2].fill(-0.3))


def test_int8_follows_a_merged_lora():
    model, ids = tiny("qwen3"), tokens(1, 9)
    report = pypto_gym.patch(model, weights="int8")
    before = logits_in_chunks(model, ids, [6, 1, 1, 1])
    config = peft.LoraConfig(r=2, lora_alpha=16, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(model, config).eval()
    unmerged = logits_in_chunks(adapted, ids, [6, 1, 1, 1])
    model = adapted.merge_and_unload()
    report.fallbacks.clear()
    merged = logits_in_chunks(model, ids, [6, 1, 1, 1])
    assert not report.fallbacks
    pypto_gym.unpatch(model)
    expected = model(ids).logits
    assert error(before, expected) > 1 and max(error(each, expected) for each in (merged, unmerged)) < 0.3


def test_a_weight_is_rounded_once_and_unpatch_frees_the_copy(monkeypatch):
    model, copies, quantise = tiny("qwen3"), [], _quantising.quantise_weight

    def noting(weight):
        codes, scale = quantise(weight)
        copies.append(weakref.ref(codes.untyped_storage()))
        return codes, scale

    monkeypatch.setattr(_quantising, "quantise_weight", noting)
    pypto_gym.patch(model, weights="int8")
    for _ in range(2):
        logits_in_chunks(model, tokens(1, 9), [6, 1, 1, 1])
        _held = model.state_dict(), copy.deepcopy(model)
    assert len(copies) == sum(isinstance(each, torch.nn.Linear) for each in model.modules())
    pypto_gym.unpatch(model)
    assert not any(each() is not None for each in copies)


@pytest.mark.parametrize("weights", [None, "int8"])
@pytest.mark.parametrize("is_before_patch", [False, True])
def test_misaligned_weights_run_fused(is_before_patch, weights):
    model, aligned, ids = tiny("qwen3"), tiny("qwen3"), tokens(1, 9)
    report, _ = (pypto_gym.patch(each, weights=weights) for each in (model, aligned))
    for weight in model.parameters():
        shifted = torch.frombuffer(bytearray(weight.nbytes + 1), dtype=weight.dtype, offset=1)
        weight.data = shifted.view(weight.shape).copy_(weight)
    if is_before_patch:
        report = pypto_gym.patch(model, weights=weights)
    assert torch.equal(*(logits_in_chunks(each, ids, [6, 1, 1, 1]) for each in (model, aligned)))
    assert not report.fallbacks and model.lm_head.weight is model.model.embed_tokens.weight
