"""All of a mixture layer that comes before its routed experts."""

from functools import partial
from typing import Any

import torch

import pypto

from ..._checking import assert_matches
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match
from .._plain import feed_forward, inputs
from ..mlp._ffn_shared_expert_quant import TOLERANCE, ffn_shared_expert_quant
from . import _gate, _select_experts


@pypto.custom_op("pypto_gym::moe_fusion")
def moe_fusion(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    w13: torch.Tensor,
    w2: torch.Tensor,
    w13_scale: torch.Tensor,
    w2_scale: torch.Tensor,
    k: int = 8,
    groups: int = 1,
    kept_groups: int = 1,
    renormalise: bool = True,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """`select_experts` on `gate(x, weight)`, and `ffn_shared_expert_quant` on the same `x`.

    The routed experts are left to the caller.

    Args:
        x: float [T, H].
        weight: float [E, H].
        bias: float [E].
        w13: int8 [H, 2 * I].
        w2: int8 [I, H].
        w13_scale: float [2 * I].
        w2_scale: float [H].

    Returns:
        weights: fp32 [T, k].
        ids: int32 [T, k].
        shared: like `x`. The shared expert's result.
    """
    match(x=(x, "T H", FLOATS), weight=(weight, "E H", FLOATS), bias=(bias, "E", FLOATS))
    # The time goes on reading the weights, so one kernel for all three would save nothing.
    weights, ids = _select_experts.select_experts(_gate.gate(x, weight), bias, k, groups, kept_groups, renormalise)
    return weights, ids, ffn_shared_expert_quant(x, w13, w2, w13_scale, w2_scale)


def reference(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, *rest: Any, stable: bool = True, **options: Any
) -> tuple[torch.Tensor, ...]:
    router = _select_experts.router(_gate.reference(x, weight), bias, *rest[4:], **options)
    return *router.routes(stable), feed_forward.int8_expert(x, *rest[:4])


def compare(actual: Any, expected: Any, arguments: Arguments) -> None:
    x, weight, bias, *rest = arguments
    _select_experts.compare(actual[:2], expected[:2], (_gate.reference(x, weight), bias, *rest[4:]))
    assert_matches(actual[2], expected[2], TOLERANCE, "the shared expert's result")


def random_arguments(tokens: int, hidden: int, inner: int, experts: int) -> Arguments:
    routing = _gate.random_weight(experts, hidden), inputs.normal(experts) / 8
    return inputs.normal(tokens, hidden), *routing, *feed_forward.int8_expert_weights(hidden, inner)


def example() -> Arguments:
    return *random_arguments(19, 203, 150, 44), 5, 4, 2


def workload() -> Workload:
    tokens, hidden, inner, experts = 16, 5120, 1536, 160
    return Workload(
        random_arguments(tokens, hidden, inner, experts),
        f"{tokens} tokens, {hidden} to {inner}, 8 of {experts}",
        2 * tokens * hidden * (3 * inner + experts),
        peer=partial(reference, stable=False),
    )


OPERATORS = [Operator("glm_v4_5", "moe_fusion", moe_fusion, reference, example, workload, compare=compare)]
