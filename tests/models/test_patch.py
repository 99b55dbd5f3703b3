"""What `patch` promises about the model that it is given."""

import copy
import inspect
import pickle

import pytest
import torch
import transformers
from tiny_models import assert_close, error, logits_in_chunks, pair, tiny, tokens

import pypto_gym
from pypto_gym.models import ModelError, Rule
from tilewright import KernelWarning


def attributes(model):
    return [(name, type(module), dict(vars(module))) for name, module in model.named_modules()]


def is_as_before(model, before):
    return all(
        now[:2] == then[:2] and now[2].keys() == then[2].keys() and all(now[2][key] is then[2][key] for key in then[2])
        for now, then in zip(attributes(model), before, strict=True)
    )


def test_only_that_instance_changes_and_unpatch_restores_it():
    model, other, ids = tiny("qwen3_next"), tiny("qwen3_next"), tokens(1, 9)
    before, others_before, expected = attributes(model), attributes(other), model(ids).logits
    signature = inspect.signature(model.model.forward)
    for _ in range(2):
        pypto_gym.patch(model)
    assert not torch.equal(model(ids).logits, expected), "other code rounds otherwise"
    assert inspect.signature(model.model.forward) == signature
    assert is_as_before(other, others_before) and torch.equal(other(ids).logits, expected)
    for _ in range(2):
        pypto_gym.unpatch(model)
    assert is_as_before(model, before) and torch.equal(model(ids).logits, expected)


@pytest.mark.parametrize("weights", [None, "int8"])
def test_saving_and_copying(tmp_path, weights):
    model, ids = tiny("qwen3_moe"), tokens(1, 9)
    places = {name: each.data_ptr() for name, each in model.state_dict().items()}
    stock = model(ids).logits
    pypto_gym.patch(model, weights=weights)
    expected = logits_in_chunks(model, ids, [7, 1, 1])
    assert {name: each.data_ptr() for name, each in model.state_dict().items()} == places
    model.save_pretrained(tmp_path)
    assert torch.equal(type(model).from_pretrained(tmp_path)(ids).logits, stock)

    clones = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    for weight in model.parameters():
        weight.zero_()
    for clone in clones:
        assert torch.equal(logits_in_chunks(clone, ids, [7, 1, 1]), expected)


def overwrite(layer, weight):
    layer.weight.copy_(weight)


def move(layer, weight):
    layer.weight.data = weight.clone()


def replace(layer, weight):
    layer.weight = torch.nn.Parameter(weight.clone())


@pytest.mark.parametrize("weights", [None, "int8"])
@pytest.mark.parametrize("change", [overwrite, move, replace])
def test_a_weight_that_changes_between_two_steps_is_followed(change, weights):
    model, changed = tiny("qwen3"), tiny("qwen3")
    ids, weight = tokens(1, 9), torch.randn(52, 76) / 9
    change(changed.model.layers[1].mlp.down_proj, weight)
    for each in (model, changed):
        pypto_gym.patch(each, weights=weights)
    cache = transformers.DynamicCache(config=model.config)
    logits_in_chunks(model, ids[:, :8], [5, 1, 1, 1], cache=cache)
    change(model.model.layers[1].mlp.down_proj, weight)
    assert torch.equal(model(ids[:, 8:], cache=cache).logits, logits_in_chunks(changed, ids, [5, 1, 1, 1, 1])[:, 8:])


def add_hook(mlp):
    mlp.up_proj.register_forward_hook(lambda _module, _inputs, result: result * 2)


def wrap(mlp):
    mlp.up_proj = torch.nn.Sequential(mlp.up_proj, torch.nn.Tanh())


def set_forward(mlp):
    inner = mlp.up_proj.forward
    mlp.up_proj.forward = lambda x: inner(x) + 1


@pytest.mark.parametrize("change", [add_hook, wrap, set_forward])
@pytest.mark.parametrize("is_before_patch", [False, True])
@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
def test_a_change_inside_a_fused_module_has_its_effect(change, is_before_patch):
    model, stock, ids = tiny("qwen3"), tiny("qwen3"), tokens(1, 9)
    for each in (stock, model)[: 1 + is_before_patch]:
        change(each.model.layers[1].mlp)
    report, cache = pypto_gym.patch(model), transformers.DynamicCache(config=model.config)
    logits_in_chunks(model, ids[:, :8], [6, 1, 1], cache=cache)
    if not is_before_patch:
        change(model.model.layers[1].mlp)
    assert_close(model(ids[:, 8:], cache=cache).logits, stock(ids).logits[:, 8:])
    named = {*report.left, *(name for name, _ in report.fallbacks)}
    assert "model.layers.1.mlp" in named and "model.layers.0" not in named


def test_a_gradient_reaches_the_cache_of_a_frozen_model(interpreted):
    model, stock, report = pair("qwen3")
    ids, gradients = tokens(1, 7), []
    for each in (model, stock):
        each.requires_grad_(False)
        cache = each(ids[:, :6]).cache
        prefix = cache.layers[1].values = cache.layers[1].values.clone().requires_grad_()
        with torch.enable_grad():
            gradients += torch.autograd.grad(each(ids[:, 6:], cache=cache).logits.square().sum(), prefix)
    assert_close(*gradients)
    assert not report.fallbacks


@pytest.mark.parametrize(
    ("prepare", "mode", "reason"),
    [
        (lambda model: model.double(), torch.no_grad, "float64"),
        (lambda model: model.half(), lambda: torch.autocast("cpu"), "autocast"),
        (lambda model: model.train(), torch.no_grad, "dropout"),
    ],
)
def test_other_calls_that_fall_back(prepare, mode, reason):
    model, stock, ids = tiny("qwen3", attention_dropout=0.5), tiny("qwen3", attention_dropout=0.5), tokens(1, 9)
    pypto_gym.patch(model)
    results = []
    with mode(), pytest.warns(KernelWarning, match=reason):
        for each in (model, stock):
            torch.manual_seed(1)
            results.append(prepare(each)(ids).logits)
    assert_close(*results)


def test_torch_compile_traces_the_stock_code():
    model, stock, _ = pair("qwen3")
    ids = tokens(1, 9)
    assert torch.equal(torch.compile(model, backend="eager", fullgraph=True)(ids).logits, stock(ids).logits)


def test_a_module_with_weights_that_its_fused_module_does_not_know_is_left():
    model = tiny("qwen3")
    model.model.layers[0].self_attn.sinks = torch.nn.Parameter(torch.zeros(4))
    assert pypto_gym.patch(model).left["model.layers.0.self_attn"] == "Attention does not know its 'sinks'"


def fail(module, builder):
    raise MemoryError


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"weights": "int4"}, ModelError, "weights must be None or one of 'int8', 'q8_0'"),
        ({"kv_head_mean": 0}, ModelError, "positive integer"),
        ({"kv_head_mean": 2}, ModelError, "only to the sliding layers of Gemma 4"),
        ({"rules": [print]}, ModelError, "must be a pypto_gym.models.Rule"),
        ({"rules": [Rule(torch.nn.Embedding, lambda *_: 3)]}, ModelError, "made a int, and not a Block"),
        ({"rules": [Rule(torch.nn.Embedding, fail)]}, MemoryError, None),
    ],
)
@pytest.mark.parametrize("is_patched", [False, True])
def test_a_patch_that_fails_changes_nothing(options, kind, message, is_patched):
    model = pair("qwen3")[0] if is_patched else tiny("qwen3")
    before = attributes(model)
    with pytest.raises(kind, match=message):
        pypto_gym.patch(model, **options)
    assert is_as_before(model, before)


def test_a_name_is_not_a_model():
    with pytest.raises(ModelError, match="a loaded model, but got a str"):
        pypto_gym.patch("Qwen/Qwen3-1.7B")


def rounded_to_int8(model):
    for name, weight in model.named_parameters():
        if weight.dim() > 1 and not name.endswith(("embed_tokens.weight", "gate.weight")):
            step = weight.abs().amax(-1, keepdim=True) / 127
            weight.copy_((weight / step).round() * step)
    return model


@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
def test_int8_is_the_stock_model_on_rounded_weights(name):
    model, stock, report = pair(name, weights="int8")
    ids = tokens(2, 9)
    actual = logits_in_chunks(model, ids, [7, 1, 1])
    assert error(actual, stock(ids).logits) > 1e-3
    assert_close(actual, rounded_to_int8(stock)(ids).logits)
    assert "Lossy: the weights" in str(report)


def test_the_mean_of_heads_is_exact_only_if_they_are_alike():
    model, stock, report = pair("gemma4_text", kv_head_mean=2)
    ids = tokens(1, 12)
    assert "Lossy: sliding layers" in str(report)
    assert error(model(ids).logits, stock(ids).logits) > 0.1
    assert [layer.keys.shape[1] for layer in model(ids).cache.layers] == [1, 1]
    for each in (model, stock):
        attention = each.model.layers[0].self_attn
        for layer in (attention.k_proj, attention.v_proj):
            layer.weight[20:] = layer.weight[:20]
    assert_close(logits_in_chunks(model, ids, [9, 1, 1, 1]), stock(ids).logits)
    with pytest.raises(ModelError, match="does not divide a layer's 2 heads"):
        pypto_gym.patch(model, kv_head_mean=4)
