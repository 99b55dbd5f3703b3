"""An unmerged LoRA runs inside the fused modules. PEFT's own layers, in a stock model, are the oracle."""

import copy
import pickle

import pytest
import torch
import transformers
from tiny_models import ACTIVATIONS_IN_INT8, ALIGNED, assert_close, error, logits_in_chunks, randomise, tiny, tokens

import pypto_gym
from pypto_gym.models._generation.steps import _Graph
from tilewright import KernelWarning

peft = pytest.importorskip("peft")

# PEFT has advice on a tied head, on biases, and on merging.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def wrapped(model, name="default", **settings):
    """With the same random adapter on each call. A new one would start as zeros."""
    defaults = {"r": 5, "lora_alpha": 7, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    config = peft.LoraConfig(**defaults | settings)
    with torch.random.fork_rng():
        torch.manual_seed(len(name))
        if isinstance(model, peft.PeftModel):
            model.add_adapter(name, config)
        else:
            model = peft.get_peft_model(model, config, name)
        for path, weight in model.named_parameters():
            if f".{name}." in path and "magnitude" not in path:
                weight.normal_(0, 0.1)
    return model.eval()


def both(name="llama", is_patched_first=False, dtype=torch.float32, **settings):
    """A patched model, a stock one, and the report."""
    model = tiny(name, dtype)
    report = pypto_gym.patch(model) if is_patched_first else None
    model = wrapped(model, **settings)
    return model, wrapped(tiny(name, dtype), **settings), report or pypto_gym.patch(model)


def assert_decodes_alike(model, stock, tolerance=1e-4):
    ids = tokens(2, 9)
    assert_close(logits_in_chunks(model, ids, [5, 1, 1, 1, 1]), stock(ids).logits, tolerance)


@pytest.mark.parametrize("is_patched_first", [False, True])
def test_generate_is_still_one_graph_for_each_token(is_patched_first, monkeypatch):
    model, stock, report = both(is_patched_first=is_patched_first, lora_dropout=0.3, use_rslora=True)
    ids, steps, run = tokens(1, 5), [], _Graph.run
    monkeypatch.setattr(_Graph, "run", lambda *args: steps.append(run(*args)) or steps[-1])
    assert error(stock(ids).logits, tiny("llama")(ids).logits) > 0.1
    assert_decodes_alike(model, stock)
    assert torch.equal(*(each.generate(ids, max_new_tokens=6, do_sample=False) for each in (model, stock)))
    assert len(steps) == 5 and not report.fallbacks


def scale(model):
    for layer in model.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.scale_layer(3.0)


def train_a_step(model):
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.neg_()


@pytest.mark.parametrize("is_patched_first", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_adapters_are_switched_scaled_and_merged(is_patched_first):
    model, stock, report = both(is_patched_first=is_patched_first)
    changes = [
        lambda each: wrapped(each, "second", r=3, lora_bias=True, target_modules=["down_proj", "o_proj"]),
        lambda each: each.base_model.set_adapter(["default", "second"]),
        lambda each: each.set_adapter("default"),
        scale,
        train_a_step,
        lambda each: each.disable_adapter_layers(),
        lambda each: each.enable_adapter_layers(),
        lambda each: each.merge_adapter(),
        lambda each: each.unmerge_adapter(),
        lambda each: each.delete_adapter("second"),
        lambda each: each.merge_and_unload(),
    ]
    for change in changes:
        change(model), change(stock)
        assert_decodes_alike(model, stock)
    assert not report.fallbacks


def test_copies_and_unpatch():
    model, stock, _ = both()
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_decodes_alike(clone, stock)
    pypto_gym.unpatch(model)
    ids = tokens(1, 7)
    assert torch.equal(model(ids).logits, stock(ids).logits)
    assert not any({"forward", "_generation_hook"} & vars(each).keys() for each in model.modules())


@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
def test_what_has_no_kernel_gives_pefts_result():
    model, stock, report = both(use_dora=True)
    assert_decodes_alike(model, stock)
    assert report.left["base_model.model.model.layers.0.mlp.up_proj"] == "there is no kernel for DoraLinearVariant"
    model, stock, _ = both()
    ids, names = tokens(2, 7), ["default", "__base__"]
    assert_close(model(ids, adapter_names=names).logits, stock(ids, adapter_names=names).logits)
    for each in (model, stock):
        each.merge_adapter()
    with model.disable_adapter(), stock.disable_adapter():
        assert_decodes_alike(model, stock)
    assert_decodes_alike(model, stock)


def test_code_of_pefts_that_was_replaced_runs(monkeypatch):
    forward = peft.tuners.lora.Linear.forward
    monkeypatch.setattr(peft.tuners.lora.Linear, "forward", lambda self, x: forward(self, x) * 1.5)
    assert_decodes_alike(*both()[:2])


def test_another_release_of_peft_is_verified(monkeypatch):
    monkeypatch.setattr(peft, "__version__", "9.0")
    model, stock, _ = both()
    assert_decodes_alike(model, stock)
    monkeypatch.setattr(pypto_gym.models._fused_modules.lora.LoraLinear, "_names_in_force", lambda _: [])
    model, stock, _ = both()
    with pytest.warns(KernelWarning, match="does not give what PEFT 9.0 gives"):
        assert_decodes_alike(model, stock)


@pytest.mark.slow
def test_fp32_adapters_on_a_bf16_base():
    model, stock, report = both(dtype=torch.bfloat16)
    assert {each.dtype for name, each in model.named_parameters() if "lora_" in name} == {torch.float32}
    assert_decodes_alike(model, stock, 0.15)
    assert not report.fallbacks


@pytest.mark.slow
@pytest.mark.parametrize("is_loaded_so", [False, True])
@pytest.mark.parametrize("weights", ["int8", "q8_0"])
def test_on_a_quantised_base(weights, is_loaded_so, tmp_path):
    model, stock = tiny("llama", **ALIGNED), wrapped(tiny("llama", **ALIGNED))
    model.save_pretrained(tmp_path)
    model = wrapped(pypto_gym.models.load(tmp_path, weights=weights) if is_loaded_so else model)
    report = pypto_gym.patch(model, weights=None if is_loaded_so else weights)
    assert_decodes_alike(model, stock, ACTIVATIONS_IN_INT8)
    assert report.replaced["base_model.model.model"] == "DecoderStack" and not report.fallbacks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("phi3", "all-linear"),
        ("qwen3", ["lm_head", "embed_tokens"]),
        ("qwen3_next", ["in_proj_qkvz", "out_proj", "shared_expert_gate", "q_proj"]),
        ("deepseek_v2", ["kv_b_proj", "q_proj"]),
        ("deepseek_v2_grouped", ["kv_a_proj_with_mqa", "q_b_proj"]),
    ],
)
def test_other_layers(name, targets):
    model, stock, report = both(name, target_modules=targets)
    assert_decodes_alike(model, stock)
    assert not report.fallbacks


@pytest.mark.parametrize("is_patched_first", [False, True])
def test_a_model_with_no_adapter(is_patched_first):
    config = transformers.GPT2Config(n_layer=1, n_embd=52, n_head=4, vocab_size=211, bos_token_id=0, eos_token_id=0)
    stock = randomise(transformers.GPT2LMHeadModel(config))
    model = copy.deepcopy(stock)
    report = pypto_gym.patch(model) if is_patched_first else None
    model, stock = (wrapped(each, fan_in_fan_out=True) for each in (model, stock))
    report = report or pypto_gym.patch(model)
    assert_decodes_alike(model, stock)
    assert ("LoraLinear" in report.replaced.values()) != is_patched_first and not report.fallbacks
