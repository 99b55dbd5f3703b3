import types

import pytest
import torch
import torch.nn.functional as F
from operator_checks import (
    assert_each_refused,
    assert_gradients,
    assert_lengths_only_launch,
    assert_near,
    entry_of,
    modeling,
    randomised,
    relative_error,
    replaced,
)

from pypto_gym.ops._plain import feed_forward, inputs
from pypto_gym.ops.mlp import _fused_swiglu, expert_ffn, ffn_shared_expert_quant, fused_swiglu, swiglu_mlp

CONFIG = types.SimpleNamespace(hidden_size=203, intermediate_size=150, hidden_act="silu")


def weights_of(module):
    return [each.weight.T for each in (module.gate_proj, module.up_proj, module.down_proj)]


@pytest.mark.model("gutenocr_3b")
def test_the_mlp_is_qwen2_5_vls_for_text_and_for_vision():
    qwen, x = modeling("qwen2_5_vl"), torch.randn(2, 19, 203)
    text, vision = randomised(qwen.Qwen2MLP(CONFIG)), randomised(qwen.Qwen2_5_VLMLP(CONFIG, bias=True))
    assert_near(swiglu_mlp(x, *weights_of(text)), text(x), 1e-5)
    biases = [each.bias for each in (vision.gate_proj, vision.up_proj, vision.down_proj)]
    assert_near(swiglu_mlp(x, *weights_of(vision), *biases), vision(x), 1e-5)

    def oracle(x, wg, wu, wd, bg, bu, bd):
        return (F.silu(x @ wg + bg) * (x @ wu + bu)) @ wd + bd

    assert_gradients(swiglu_mlp, oracle, (x, *weights_of(vision), *biases), range(7), 2e-5)


@pytest.mark.model("llada2_moe")
def test_an_expert_is_glms():
    module, x = randomised(modeling("glm4_moe").Glm4MoeMLP(CONFIG)), torch.randn(19, 203)
    gate, up, down = weights_of(module)
    arguments = x, torch.cat([gate.T, up.T]).T, down
    assert_near(expert_ffn(*arguments), module(x), 1e-5)
    assert_gradients(expert_ffn, feed_forward.expert, arguments, range(3), 2e-5)


@pytest.mark.model("glm_v4_5")
def test_an_int8_expert_is_nearly_glms():
    x, w13, w2, w13_scale, w2_scale = arguments = entry_of("mlp", "ffn_shared_expert_quant").example()
    restored = *(w13 * w13_scale.float()).chunk(2, 1), w2 * w2_scale.float()
    expected = feed_forward.stock_mlp(modeling("glm4_moe").Glm4MoeMLP, *restored)(x.float()).detach()
    y = ffn_shared_expert_quant(*arguments)
    assert relative_error(y, expected) < 0.03
    assert not x[3].any() and not y[3].any()


@pytest.mark.model("experimental/ops_transformer")
def test_the_backward_of_fused_swiglu_is_autograds():
    def oracle(x, wg, wf, bg, bf):
        return F.silu(x @ wg + bg) * (x @ wf + bf)

    assert_gradients(fused_swiglu, oracle, [x.float() for x in _fused_swiglu.example()], range(5), 2e-5)


@pytest.mark.parametrize("name", ["swiglu_mlp", "expert_ffn", "ffn_shared_expert_quant", "fused_swiglu"])
def test_any_length_only_launches(name):
    entry = entry_of("mlp", name)
    assert_lengths_only_launch(entry, lambda length: replaced(entry.example(), 0, inputs.normal(length, 203)))


def test_any_length_only_launches_the_backward():
    assert_lengths_only_launch(entry_of("mlp", "fused_swiglu_grad"), _fused_swiglu.grad_example)


def test_weights_that_do_not_fit_are_refused():
    _, w13, w2 = arguments = entry_of("mlp", "expert_ffn").example()
    cases = [(1, w13[:, 1:], "two columns for each row"), (2, w2.T, "'w2' must be"), (2, w2.int(), "'w2' must be")]
    assert_each_refused(expert_ffn, arguments, cases)
