"""The attention function that a model with no adapter gets, against the function that it replaces."""

import importlib
import inspect
from pathlib import Path

import pytest
import torch
import transformers
from small_configs import inputs_for, small_config, small_model
from tiny_models import assert_close
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import pypto_gym
from pypto_gym.models import Decline
from pypto_gym.models._eager_attention import meaning_of
from tilewright import KernelWarning

BATCH, HEADS, KEYS, WIDTH = 2, 4, 11, 8


class Mine(torch.nn.Module):
    """As remote code would be written."""

    def __init__(self, groups=1, is_causal=True):
        super().__init__()
        self.config = transformers.PreTrainedConfig(attn_implementation="sdpa")
        self.num_key_value_groups, self.is_causal = groups, is_causal

    def forward(self, *args, **options):
        return ALL_ATTENTION_FUNCTIONS[self.config._attn_implementation](self, *args, **options)[0]


def heads(queries, groups=1, value_width=WIDTH):
    q = torch.randn(BATCH, queries, HEADS, WIDTH).transpose(1, 2)
    return q, *(torch.randn(BATCH, HEADS // groups, KEYS, width) for width in (WIDTH, value_width))


def mask_of(queries, dtype=torch.bool, heads=1):
    """One row sees no key."""
    seen = torch.rand(BATCH, heads, queries, KEYS) > 0.4
    seen[0, :, 0] = False
    return seen if dtype is torch.bool else torch.randn(seen.shape).masked_fill(~seen, torch.finfo(dtype).min)


CALLS = {
    "causal, with more keys than queries": lambda n: (heads(n), None, {}),
    "not causal": lambda n: (heads(n), None, {"is_causal": False, "scaling": 0.7}),
    "bools": lambda n: (heads(n), mask_of(n), {"sliding_window": 3}),
    "floats for each head": lambda n: (heads(n), mask_of(n, torch.float32, HEADS), {}),
    "padding": lambda n: (heads(n), mask_of(1), {}),
    "a bias": lambda n: (heads(n), None, {"position_bias": torch.randn(1, HEADS, n, KEYS)}),
    "a bias and bools": lambda n: (heads(n), mask_of(n), {"position_bias": torch.randn(1, HEADS, n, KEYS)}),
    "a bias and floats": lambda n: (heads(n), mask_of(n, torch.float32), {"position_bias": torch.randn(1, 1, n, KEYS)}),
    "narrow values": lambda n: (heads(n, value_width=5), mask_of(n), {}),
    "grouped keys": lambda n: (heads(n, groups=2), mask_of(n), {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("queries", [1, 7])
@pytest.mark.parametrize("case", CALLS)
def test_each_option_of_sdpa(case, queries):
    tensors, mask, options = CALLS[case](queries)
    module = Mine(HEADS // tensors[1].shape[1])
    expected = module(*tensors, mask, **options)
    report = pypto_gym.patch(module)
    actual = module(*tensors, mask, **options)
    assert_close(actual, expected)
    assert actual.is_contiguous() and not torch.equal(actual, expected) and not report.fallbacks


def test_what_it_declines_is_the_stock_functions():
    module, stock, tensors = Mine(), Mine(), heads(7)
    pypto_gym.patch(module)
    results = []
    with pytest.warns(KernelWarning, match="dropout is active"):
        for each in (module, stock):
            torch.manual_seed(0)
            results.append(each(*tensors, None, dropout=0.5))
    assert torch.equal(*results)
    with pytest.warns(KernelWarning), pytest.raises(ValueError, match="does not support `softcap`"):
        module(*tensors, None, softcap=3.0)
    with pytest.warns(KernelWarning, match="not batches of heads"):
        assert torch.equal(*(each(tensors[0][:1], *tensors[1:], None) for each in (module, stock)))


def test_a_function_that_the_user_registers_runs(monkeypatch):
    module, tensors = Mine(), heads(7)
    pypto_gym.patch(module)
    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "sdpa", lambda _, q, *__: (q, None))
    with pytest.warns(KernelWarning, match="something has replaced 'sdpa'"):
        assert module(*tensors, None) is tensors[0]


def test_eager_attention_gives_its_weights_to_whoever_asks():
    model, stock = (small_model(small_config("bert"), attn_implementation="eager") for _ in range(2))
    report, inputs, seen = pypto_gym.patch(model), inputs_for(model), []
    assert_close(model(**inputs)[0], stock(**inputs)[0])
    assert "AttentionFunction" in report.replaced.values() and not report.fallbacks
    expected = torch.stack(stock(**inputs, output_attentions=True).attentions)
    with pytest.warns(KernelWarning, match="output_attentions is set"):
        assert_close(torch.stack(model(**inputs, output_attentions=True).attentions), expected)
    model.config.output_attentions = True
    assert_close(torch.stack(model(**inputs).attentions), expected)
    model.config.output_attentions = False
    model.encoder.layer[0].attention.self.register_forward_hook(lambda _module, _inputs, result: seen.append(result[1]))
    with pytest.warns(KernelWarning, match="a hook may want the weights"):
        model(**inputs)
    assert_close(seen[0], expected[0])


def test_with_another_release_it_must_first_agree(monkeypatch):
    # Importing a processor puts another object in the place of the one that this file imported.
    monkeypatch.setattr("transformers.__version__", "9.0")
    model, stock = (small_model(small_config("bert")) for _ in range(2))
    report, inputs = pypto_gym.patch(model), inputs_for(model)
    assert_close(model(**inputs)[0], stock(**inputs)[0])
    assert not report.fallbacks
    monkeypatch.setattr(
        pypto_gym.models._fused_modules.attention_function, "any_attention", lambda *args: args[3].zero_()
    )
    pypto_gym.patch(model)
    with pytest.warns(KernelWarning, match="does not give what transformers 9.0 gives"):
        assert_close(model(**inputs)[0], stock(**inputs)[0])


def eager_functions():
    """One for each different body."""
    found = {}
    for path in sorted((Path(transformers.__file__).parent / "models").glob("*/modeling_*.py")):
        if "eager_attention_forward(" in path.read_text():
            home = importlib.import_module(f"transformers.models.{path.parent.name}.{path.stem}")
            for name, function in vars(home).items():
                if "eager_attention" in name and inspect.isfunction(function):
                    try:
                        meaning = meaning_of(function)
                    except Decline:
                        continue
                    found.setdefault((function.__code__.co_code, function.__code__.co_names), (function, meaning))
    return found.values()


def eager_attention_forward(): ...


class WithEager(Mine):
    def forward(self, *args, **options):
        return ALL_ATTENTION_FUNCTIONS.get_interface("eager", eager_attention_forward)(self, *args, **options)[0]


@pytest.mark.slow
def test_every_eager_function_that_it_takes_is_what_it_takes_it_for(monkeypatch):
    meanings = set()
    for function, meaning in eager_functions():
        monkeypatch.setitem(globals(), "eager_attention_forward", function)
        module, meanings = WithEager().eval(), meanings | {meaning}
        module.config._attn_implementation, module.head_dim, module.sinks = "eager", WIDTH, torch.randn(HEADS)
        options = {"scaling": 0.6, "dropout": 0.0, "softcap": 1.5, "position_bias": torch.randn(1, HEADS, 7, KEYS)}
        calls = [(*heads(7), mask) for mask in (None, mask_of(7, torch.float32))]
        expected = [module(*each, **options) for each in calls]
        report = pypto_gym.patch(module)
        for call, result in zip(calls, expected):
            torch.testing.assert_close(module(*call, **options), result, msg=function.__module__)
        assert not report.fallbacks
    assert len(meanings) >= 4
