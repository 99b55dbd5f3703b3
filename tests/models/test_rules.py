"""Users' own rules, and the comparison that checks them."""

import re
import runpy
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from tiny_models import SIZES, assert_close, logits_in_chunks, pair, randomise, tiny, tokens
from transformers.models.qwen3.modeling_qwen3 import Qwen3MLP, Qwen3RMSNorm

import pypto_gym
from pypto_gym.models import Block, Decline, GatedMlp, Mixture, ModelError, RmsNorm, Rule, compare
from tilewright import KernelWarning

ROOT = Path(__file__).parents[2]


class ShortOnly(Block):
    def __call__(self, x):
        if x.shape[1] > 5:
            raise Decline("it is long")
        return torch.zeros_like(x)


def test_a_rule_comes_before_the_built_in_ones_and_may_decline():
    model, stock, report = pair("qwen3", rules=[Rule(Qwen3MLP, ShortOnly)])
    ids = tokens(1, 9)
    with pytest.warns(KernelWarning, match="model.layers.0.mlp runs its stock code, because it is long"):
        assert_close(model(ids).logits, stock(ids).logits)
    for layer in stock.model.layers:
        layer.mlp.down_proj.weight.zero_()
    assert_close(logits_in_chunks(model, ids, [4, 1, 1, 3]), stock(ids).logits)
    assert report.replaced["model.layers.0.mlp"] == "ShortOnly"
    assert report.left["model.layers.0"] == "its 'mlp' cannot be fused, so its parts run one by one"


def test_a_subclass_of_a_fused_module_is_not_fused_away():
    class Doubled(GatedMlp):
        def __call__(self, x):
            return super().__call__(x) * 2

    model, stock, _ = pair("qwen3", rules=[Rule(Qwen3MLP, Doubled)])
    for layer in stock.model.layers:
        layer.mlp.down_proj.weight.mul_(2)
    ids = tokens(1, 9)
    assert_close(logits_in_chunks(model, ids, [7, 1, 1]), stock(ids).logits)


def test_the_guide_adapts_a_new_model():
    guide = (ROOT / ".agents/skills/adapt-model/SKILL.md").read_text()
    scope = {}
    for code in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(code, scope)
    assert scope["report"].replaced["model"] == "DecoderStack" and not scope["report"].fallbacks
    model = randomise(transformers.MinistralForCausalLM(transformers.MinistralConfig(**SIZES, sliding_window=5)))
    ids = tokens(1, 12)
    expected = model(ids).logits
    pypto_gym.patch(model, rules=scope["RULES"])
    assert_close(logits_in_chunks(model, ids, [8, 1, 1, 1, 1]), expected)


class ExpertsApart(torch.nn.Module):
    """As older releases of transformers, and much remote code, keep them."""

    def __init__(self, stacked):
        super().__init__()
        self.gate = stacked.gate
        config = transformers.Qwen3Config(hidden_size=52, intermediate_size=28)
        self.experts = torch.nn.ModuleList(Qwen3MLP(config) for _ in stacked.experts.down_proj)
        for expert, gate_up, down in zip(self.experts, stacked.experts.gate_up_proj, stacked.experts.down_proj):
            for layer, weight in zip((expert.gate_proj, expert.up_proj, expert.down_proj), (*gate_up.chunk(2), down)):
                layer.weight.copy_(weight)


def test_a_module_for_each_expert():
    model, stock, ids = tiny("qwen3_moe"), tiny("qwen3_moe"), tokens(2, 9)
    for layer in model.model.layers:
        layer.mlp = ExpertsApart(layer.mlp)
    report = pypto_gym.patch(model, rules=[Rule(ExpertsApart, Mixture)])
    assert_close(logits_in_chunks(model, ids, [7, 1, 1]), stock(ids).logits)
    assert report.replaced["model"] == "DecoderStack" and not report.fallbacks


def test_scores_that_are_not_numbers_choose_experts_that_exist():
    mixture = pair("glm4_moe")[0].model.layers[1].mlp
    x = torch.randn(1, 5, 52)
    expected = mixture(x)
    x[0, 2] = float("nan")
    assert_close(mixture(x)[0, [0, 1, 3, 4]], expected[0, [0, 1, 3, 4]])


def test_compare_points_to_the_wrong_module():
    model, _, report = pair("qwen3", rules=[Rule(Qwen3RMSNorm, partial(RmsNorm, offset=1.0))])
    ids = tokens(2, 9)
    before = model(ids).logits
    comparison = compare(model, input_ids=ids)
    assert {each.name for each in comparison} == report.replaced.keys() - {"model"}
    for each in comparison:
        assert each.error < 1e-5 if each.block in ("Linear", "GatedMlp") else each.error > 0.1
        assert each.seconds > 0 and each.stock_seconds > 0
    assert re.search(r"model\.layers\.\*\.mlp +GatedMlp +2 ", str(comparison))
    assert torch.equal(model(ids).logits, before)
    with pytest.raises(ModelError, match="a model that is patched"):
        compare(tiny("qwen3"), ids)


def test_the_example_trains_through_its_own_kernel(capsys):
    example = runpy.run_path(str(ROOT / "examples/own_kernel_in_a_model.py"))
    with torch.enable_grad():
        assert example["main"]() < 1e-5
    printed = capsys.readouterr().out
    assert "TrainableMlp" in printed and "Calls that fell back" not in printed
