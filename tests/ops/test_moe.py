import types

import pytest
import torch
from operator_checks import (
    assert_each_refused,
    assert_lengths_only_launch,
    assert_near,
    entry_of,
    modeling,
    randomised,
    replaced,
    with_last,
)

from pypto_gym._checking import check
from pypto_gym.ops._plain import inputs
from pypto_gym.ops.moe import (
    attention_worker_combine,
    gate,
    gate_select,
    moe_gating_topk,
    moe_grouped_gemm,
    select_experts,
)

routers = pytest.mark.model("glm_v4_5", "llada2_moe", "experimental/vector")
experts = pytest.mark.model("llada2_moe", "minimax_m27")


def by_id(weights, ids):
    return torch.zeros(len(ids), 44).scatter(1, ids.long(), weights)


@routers
@pytest.mark.parametrize(("groups", "kept"), [(4, 2), (1, 1)])
def test_every_router_is_glms(groups, kept):
    sizes = {"hidden_size": 203, "num_local_experts": 44, "num_experts_per_tok": 5, "n_group": groups}
    config = types.SimpleNamespace(**sizes, topk_group=kept, norm_topk_prob=True, routed_scaling_factor=2.5)
    router, x = randomised(modeling("glm4_moe").Glm4MoeTopkRouter(config)), torch.randn(37, 203)
    bias = router.e_score_correction_bias.normal_(0, 0.1)
    logits, *routes = router(x)
    expected = by_id(*routes)
    assert_near(gate(x, router.weight), logits, 1e-5)
    assert_near(by_id(*select_experts(logits, bias, 5, groups, kept)) * 2.5, expected, 1e-6)
    assert_near(by_id(*gate_select(x, router.weight, bias, 5, groups, kept, 2.5)), expected, 1e-6)
    assert_near(by_id(*moe_gating_topk(logits, bias, 5, groups, kept, 2.5)[:2]), expected, 1e-6)


@routers
def test_the_switches():
    entry = entry_of("moe", "moe_gating_topk")
    for switches in [(0, 1), (1, 0)]:  # The example has both on.
        check(entry, (*entry.example(), *switches))
    entry = entry_of("moe", "select_experts")
    check(entry, (*entry.example(), False))


@routers
@pytest.mark.parametrize("odd", [torch.nan, torch.inf, -torch.inf])
def test_ids_are_in_range_and_distinct_whatever_the_scores(odd):
    logits, bias, *rule = entry_of("moe", "select_experts").example()
    logits[0], logits[1:][torch.rand(36, 44) < 0.3] = odd, odd
    for given in (bias, torch.full_like(bias, odd)):
        ids = select_experts(logits, given, *rule)[1].sort().values
        assert ids.min() >= 0 and ids.max() < 44 and ids.diff().min() > 0


@routers
def test_ties_go_to_the_lower_expert():
    _, ids = select_experts(torch.zeros(2, 44), torch.zeros(44).bfloat16(), 5, 4, 2)
    assert ids.tolist() == [[0, 1, 2, 3, 4]] * 2


@experts
def test_sorted_rows_through_the_experts_are_minimaxs():
    sizes = {"num_local_experts": 6, "hidden_size": 203, "intermediate_size": 150}
    config = types.SimpleNamespace(**sizes, hidden_act="silu", _experts_implementation="eager")
    module = randomised(modeling("minimax_m2").MiniMaxM2Experts(config))
    x, shared, weights = torch.randn(19, 203), torch.randn(19, 1, 203), torch.rand(19, 3)
    ids = torch.rand(19, 5).argsort(1)[:, :3]
    order, cu = ids.flatten().argsort(stable=True), inputs.prefix_sums(ids.flatten().bincount(minlength=6).tolist())
    y = moe_grouped_gemm(x[order // 3], module.gate_up_proj.mT, module.down_proj.mT, cu)
    combined = attention_worker_combine(torch.cat([y[order.argsort()].view(19, 3, 203), shared], 1), weights)
    assert_near(combined, module(x, ids, weights) + shared[:, 0], 1e-5)


@experts
def test_bad_groups_are_refused():
    arguments = entry_of("moe", "moe_grouped_gemm").example()
    cases = [
        (3, inputs.indices([0, 3, 2, 4, 33, 40, 40]), "must not decrease"),
        (3, with_last(arguments[3], 41), "end at the number of rows"),
        (3, arguments[3] + 1, "start at 0"),
        (3, arguments[3][:6], "as many rows for each expert"),
    ]
    assert_each_refused(moe_grouped_gemm, arguments, cases)


@routers
def test_a_rule_that_cannot_be_met_is_refused():
    cases = [(2, 23, "'k' must be"), (2, 0, "'k' must be"), (3, 5, "must divide"), (4, 5, "'kept_groups' must be")]
    assert_each_refused(select_experts, entry_of("moe", "select_experts").example(), cases)


@pytest.mark.parametrize("name", ["gate", "select_experts", "gate_select", "moe_fusion", "moe_gating_topk"])
def test_any_length_only_launches_a_router(name):
    entry = entry_of("moe", name)
    first = entry.example()[0]
    assert_lengths_only_launch(
        entry, lambda length: replaced(entry.example(), 0, inputs.normal(length, first.shape[1], dtype=first.dtype))
    )


def test_any_length_only_launches_the_experts():
    entry = entry_of("moe", "moe_grouped_gemm")
    weights = entry.example()[1:3]
    assert_lengths_only_launch(
        entry, lambda n: (inputs.normal(n, 203), *weights, inputs.prefix_sums([n // 3, 0, 0, n - n // 3, 0, 0]))
    )
    entry = entry_of("moe", "attention_worker_combine")
    assert_lengths_only_launch(entry, lambda length: (inputs.normal(length, 4, 203), torch.rand(length, 3)))
