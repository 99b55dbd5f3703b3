"""Changes to a model or to its libraries that the random ones do not cover."""

import copy
import functools
import gc
import importlib
import inspect
import sys
import weakref

import accelerate
import pytest
import torch
import torch.nn.functional as F
import transformers
from tiny_models import MODELS, assert_close, error, left_padded, logits_in_chunks, pair, tiny, tokens
from transformers import cache_utils, masking_utils
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.glm import modeling_glm
from transformers.models.qwen3 import modeling_qwen3 as qwen3
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextRMSNorm

import pypto_gym
from pypto_gym.models import Block, DecoderLayer, RmsNorm, Rule
from pypto_gym.models._assumptions import unaccounted
from pypto_gym.models._snapshot import covered_by

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")

CHUNKS = [6, 1, 1, 1]


def decoded(model, **options):
    torch.manual_seed(3)
    return logits_in_chunks(model, tokens(2, sum(CHUNKS)), CHUNKS, **options)


def halved(function):
    return lambda *args, **kwargs: function(*args, **kwargs) / 2


def halve_values(update):
    return lambda self, keys, values, *rest, **options: update(self, keys, values / 2, *rest, **options)


def swap_code(patcher):
    def forward(self, x):
        return self.down_proj(self.up_proj(x))

    patcher.setattr(qwen3.Qwen3MLP.forward, "__code__", forward.__code__)


def edit_constants(patcher):
    code = qwen3.Qwen3RMSNorm.forward.__code__
    constants = tuple(-2 if each == -1 else each for each in code.co_consts)
    patcher.setattr(qwen3.Qwen3RMSNorm.forward, "__code__", code.replace(co_consts=constants))


def hook_everything(patcher):
    def hook(module, _inputs, result):
        return result / 2 if isinstance(module, torch.nn.Linear) else result

    patcher.setitem(torch.nn.modules.module._global_forward_hooks, -1, hook)


def call_otherwise(patcher):
    patcher.setattr(torch.nn.Linear, "__call__", halved(torch.nn.Module.__call__), raising=False)


def no_mask(*args, **kwargs):
    return torch.zeros(1, 1, kwargs["q_length"], kwargs["kv_length"])


CHANGES_OF_CODE = {
    "__code__": swap_code,
    "constants": edit_constants,
    "a global hook": hook_everything,
    "__call__": call_otherwise,
    "another stock function": lambda patcher: patcher.setattr(qwen3, "rotate_half", modeling_glm.rotate_half),
    "another stock mask": lambda patcher: patcher.setitem(
        masking_utils.AttentionMaskInterface._global_mapping, "sdpa", no_mask
    ),
    "another stock activation": lambda patcher: patcher.setattr(F, "silu", F.gelu),
    "a built-in": lambda patcher: patcher.setattr(torch, "rsqrt", torch.sqrt),
    "a partial": lambda patcher: patcher.setattr(F, "silu", functools.partial(F.softplus, beta=2)),
    "a tensor's method": lambda patcher: patcher.setattr(torch.Tensor, "mean", torch.Tensor.sum, raising=False),
    "a property": lambda patcher: patcher.setattr(
        qwen3.Qwen3Attention, "scaling", property(lambda self: 1.0), raising=False
    ),
    "another stock attention": lambda patcher: patcher.setitem(
        ALL_ATTENTION_FUNCTIONS._local_mapping, "sdpa", qwen3.eager_attention_forward
    ),
    "the cache's method": lambda patcher: patcher.setattr(
        cache_utils.DynamicLayer, "update", halve_values(cache_utils.DynamicLayer.update)
    ),
    "the method of the cache's base": lambda patcher: patcher.setattr(
        cache_utils.Cache, "update", halve_values(cache_utils.Cache.update)
    ),
}


@pytest.mark.parametrize("is_before_patch", [False, True])
@pytest.mark.parametrize("change", CHANGES_OF_CODE)
def test_changed_code_has_its_effect(change, is_before_patch):
    model, stock, report = pair("qwen3")
    usual = decoded(model)
    with pytest.MonkeyPatch.context() as patcher:
        CHANGES_OF_CODE[change](patcher)
        if is_before_patch:
            pypto_gym.patch(model)
        actual, expected = decoded(model), decoded(stock)
    assert error(expected, usual) > 1e-2
    assert_close(actual, expected)
    if not is_before_patch:
        report.fallbacks.clear()
        assert torch.equal(decoded(model), usual) and not report.fallbacks


@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
def test_an_overridden_operator_of_pytorchs():
    model, stock, report = pair("qwen3")
    usual = decoded(model)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("silu", torch.tanh, "CPU")
        actual, expected = decoded(model), decoded(stock)
    assert error(expected, usual) > 1e-2
    assert_close(actual, expected)
    report.fallbacks.clear()
    assert torch.equal(decoded(model), usual) and not report.fallbacks


def test_an_activation_that_is_made_in_each_call(monkeypatch):
    model, stock, _ = pair("qwen3_next")
    monkeypatch.setattr(F, "silu", torch.tanh)
    assert_close(decoded(model), decoded(stock))


def test_changes_that_the_stock_code_cannot_see_cost_nothing(monkeypatch, tmp_path):
    model, _, report = pair("qwen3")
    usual = decoded(model)
    monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "unused", print)
    monkeypatch.setattr(modeling_glm, "rotate_half", print)
    model.config.note = model.model.layers[0].mlp.note = "tuned"
    model.save_pretrained(tmp_path)
    model.train().eval().to(torch.float32)
    assert torch.equal(decoded(model), usual) and not report.fallbacks


def test_what_fused_modules_can_follow_stays_fused():
    model, stock, report = pair("qwen3")
    usual = decoded(model)
    for each in (model, stock):
        layer = each.model.layers[0]
        layer.self_attn.scaling, layer.input_layernorm.variance_epsilon = 1.0, 0.1
        layer.mlp.act_fn = transformers.activations.ACT2FN["gelu"]
        each.model.norm.__class__, each.model.norm.eps = Qwen3NextRMSNorm, 1e-6
    assert error(decoded(stock), usual) > 0.1
    assert_close(decoded(model), decoded(stock))
    assert not report.fallbacks


@pytest.mark.parametrize("name", MODELS)
def test_the_adapters_account_for_all_that_the_stock_code_reads(name):
    """Anything else is only held to its value at the patch, so a change before the patch would be missed."""
    model, _, report = pair(name)
    for path in (path for path, fused in report.replaced.items() if fused not in ("Traced", "AttentionFunction")):
        for _, module in covered_by(model.get_submodule(path), ("embed_tokens", "rotary_emb")):
            assert not unaccounted(module, is_fused=True), type(module)


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.eps, self.factor = 1e-6, 1.0

    def forward(self, x):
        return F.rms_norm(x, x.shape[-1:], eps=self.eps) * self.factor


class Unscaled(Block):
    def __call__(self, x):
        return F.rms_norm(x, x.shape[-1:], eps=1e-6)


@pytest.mark.parametrize("fused", [RmsNorm, Unscaled])
def test_a_rule_vouches_only_for_the_module_as_it_was(fused, monkeypatch):
    model, x = torch.nn.Sequential(Scaled()), torch.randn(3, 52)
    report, usual = pypto_gym.patch(model, rules=[Rule(Scaled, fused)]), model(x)
    assert not report.fallbacks
    model[0].factor = 2.0
    assert_close(model(x), usual * 2)
    model[0].factor = 1.0
    monkeypatch.setattr(Scaled, "forward", halved(Scaled.forward))
    assert_close(model(x), usual / 2)


def test_a_shallow_copy_of_a_module_has_its_own_attributes():
    model, stock, _ = pair("qwen3")
    x = torch.randn(3, 52)
    for each in (model, stock):
        each.model.norm = copy.copy(each.model.norm)
        each.model.norm.variance_epsilon = 1.0
    assert_close(model.model.norm(x), stock.model.norm(x))
    assert_close(decoded(model), decoded(stock))


@pytest.mark.parametrize("window", [1, 3])
def test_a_window_that_is_narrowed_in_the_cache(window):
    ids, logits = tokens(1, 12), []
    for model in pair("phi3")[:2]:
        cache = model(ids[:, :10]).cache
        cache.layers[0].sliding_window = window
        logits.append(logits_in_chunks(model, ids[:, 10:], [1, 1], cache=cache))
    assert_close(*logits)


def subclassed(cache):
    cache.__class__ = type("DynamicCache", (type(cache),), {"update": halve_values(type(cache).update)})


def with_other_layer(cache):
    kind = cache_utils.DynamicLayer
    cache.layers[1] = type("DynamicLayer", (kind,), {"update": halve_values(kind.update)})()


def with_own_method(cache):
    cache.layers[1].update = functools.partial(halve_values(cache_utils.DynamicLayer.update), cache.layers[1])


@pytest.mark.parametrize("change", [subclassed, with_other_layer, with_own_method])
def test_a_cache_with_methods_of_its_own(change):
    model, stock, _ = pair("qwen3")
    caches = [transformers.DynamicCache(config=model.config) for _ in range(2)]
    for cache in caches:
        change(cache)
    expected = decoded(stock, cache=caches[0])
    assert error(expected, decoded(stock)) > 1e-2
    assert_close(decoded(model, cache=caches[1]), expected)


def test_a_mode_that_changes_functions():
    class Halving(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return (halved(function) if function is F.linear else function)(*args, **kwargs or {})

    model, stock, report = pair("qwen3")
    with torch.device("cpu"):
        decoded(model)
    assert not report.fallbacks
    with Halving():
        actual, expected = decoded(model), decoded(stock)
    assert_close(actual, expected)


def test_arguments_that_reach_the_attention_function():
    model, stock, _ = pair("qwen3")
    options = {"input_ids": tokens(1, 5), "position_bias": torch.randn(1, 4, 5, 5)}
    assert_close(model(**options).logits, stock(**options).logits)
    x = torch.randn(1, 3, 52)
    assert_close(model.model.layers[0].mlp(x=x), stock.model.layers[0].mlp(x=x))


def test_an_fp32_head_on_a_narrow_model():
    model, stock, report = pair("qwen2", torch.bfloat16)
    for each in (model, stock):
        each.model.norm.float(), each.lm_head.float()
    assert_close(decoded(model), decoded(stock), 0.2)
    assert {name for name, _ in report.fallbacks} == {"model", "model.norm"}


@pytest.mark.parametrize("is_before_patch", [False, True])
def test_the_layers_beside_an_offloaded_one_are_fused(tmp_path, is_before_patch, monkeypatch):
    model, stock = tiny("llama"), tiny("llama")
    places = dict.fromkeys(("lm_head", "model.embed_tokens", "model.norm", "model.rotary_emb"), "cpu")
    places |= {"model.layers.0": "cpu", "model.layers.1": "disk"}
    if not is_before_patch:
        pypto_gym.patch(model)
    accelerate.dispatch_model(model, places, offload_dir=tmp_path)
    if is_before_patch:
        report = pypto_gym.patch(model)
        assert "model.layers.0" in report.replaced and "model.layers.1" in report.left
    runs, run = [], DecoderLayer._run
    monkeypatch.setattr(DecoderLayer, "_run", lambda fused, *rest: runs.append(fused.module) or run(fused, *rest))
    assert_close(decoded(model), decoded(stock))
    assert runs == [model.model.layers[0]] * len(CHUNKS)
    pypto_gym.unpatch(model)
    assert torch.equal(decoded(model), decoded(stock))


def test_unpatch_reaches_a_patch_that_something_has_wrapped():
    model, stock, _ = pair("qwen3", weights="int8")
    for each in (model, stock):
        for module in (each.lm_head, each.model.layers[0].mlp):
            module.forward = halved(module.forward)
    assert error(decoded(model), decoded(stock)) > 1e-3
    pypto_gym.unpatch(model)
    assert torch.equal(decoded(model), decoded(stock))


def test_a_part_can_be_unpatched():
    model, stock, _ = pair("qwen3", weights="int8")
    decoded(model)
    for part in (*model.model.layers, model.lm_head):
        pypto_gym.unpatch(part)
    assert_close(decoded(model), decoded(stock))


@pytest.mark.parametrize(("name", "weights"), [("qwen3", None), ("qwen3_moe", "int8"), ("qwen3_next", None)])
def test_a_deleted_model_is_freed_at_once(name, weights):
    model = pair(name, weights=weights)[0]
    cache = transformers.DynamicCache(config=model.config)
    gc.disable()
    try:
        decoded(model, cache=cache)
        with torch.enable_grad():
            model(tokens(1, 3))
        clone = copy.deepcopy(model)
        decoded(clone)
        held = [weakref.ref(weight.untyped_storage()) for each in (model, clone) for weight in each.parameters()]
        del model, clone
        assert not any(each() is not None for each in held)
    finally:
        gc.enable()


@pytest.fixture
def newer(monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "5.99.0")


@pytest.mark.parametrize(
    "name",
    [name if name in ("gemma4_text", "qwen3_next") else pytest.param(name, marks=pytest.mark.slow) for name in MODELS],
)
@pytest.mark.usefixtures("newer")
def test_a_newer_release_that_computes_the_same_is_trusted(name):
    model, stock, report = pair(name)
    ids, mask = left_padded(9, 5)
    actual, expected = (logits_in_chunks(each, ids, CHUNKS, mask)[mask.bool()] for each in (model, stock))
    assert_close(actual, expected)
    assert not report.fallbacks


@pytest.mark.parametrize(
    ("old", "new", "culprit"),
    [
        ("self.act_fn(self.gate_proj(x)) *", "self.act_fn(self.gate_proj(x)).clamp(max=1) *", "model.layers.0.mlp"),
        ("hidden_states = inputs_embeds\n", "hidden_states = inputs_embeds * 2\n", "model"),
    ],
)
@pytest.mark.parametrize("weights", [None, "int8"])
@pytest.mark.usefixtures("newer")
def test_a_newer_release_that_computes_otherwise_is_not(old, new, culprit, weights, tmp_path, monkeypatch):
    source, usual = inspect.getsource(qwen3), tiny("qwen3")
    assert old in source
    (tmp_path / "modeling.py").write_text(source.replace(old, new))
    specification = importlib.util.spec_from_file_location(qwen3.__name__, tmp_path / "modeling.py")
    release = importlib.util.module_from_spec(specification)
    monkeypatch.setitem(sys.modules, qwen3.__name__, release)
    specification.loader.exec_module(release)
    model, stock = (release.Qwen3ForCausalLM(usual.config).eval() for _ in range(2))
    for each in (model, stock):
        each.load_state_dict(usual.state_dict())
    report = pypto_gym.patch(model, weights=weights)
    assert error(decoded(stock), decoded(usual)) > 0.2
    assert_close(decoded(model), decoded(stock), 0.15 if weights else 1e-4)
    assert report.fallbacks[culprit, "its fused module does not give what transformers 5.99.0 gives"]
    assert not any(name.endswith("self_attn") for name, _ in report.fallbacks)


def test_an_older_release_is_refused(monkeypatch):
    model = tiny("qwen3")
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "5.17.0")
    with pytest.raises(pypto_gym.models.ModelError, match="transformers 5.17.0 is too old"):
        pypto_gym.patch(model)
