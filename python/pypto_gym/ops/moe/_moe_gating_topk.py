"""Routing with a choice of score and of how groups are ranked."""

from functools import partial
from typing import Any

import torch

import pypto

from ..._checking import assert_matches
from ..._kernels.routing import Routing, route
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require
from .._plain import inputs
from ._plain_routing import Router
from ._routes import new_routes


@pypto.custom_op("pypto_gym::moe_gating_topk")
def moe_gating_topk(
    logits: torch.Tensor,
    bias: torch.Tensor | None = None,
    k: int = 8,
    groups: int = 1,
    kept_groups: int = 1,
    scale: float = 1.0,
    norm_type: int = 1,
    group_select_mode: int = 1,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """`select_experts` with two switches, and with each token's weights made to sum to `scale`.

    Args:
        logits: float [T, E].
        bias: float [E], or None.
        norm_type: Scores are the softmax of the logits (0) or their sigmoid (1).
        group_select_mode: A group is worth its highest value (0) or the sum of its two highest (1).

    Returns:
        weights: [T, k], in the dtype of `logits`.
        ids: int32 [T, k]. Best first.
        scores: fp32 [T, E]. Without the bias.
    """
    size = match(logits=(logits, "T E", FLOATS), bias=(bias, "E", FLOATS))
    require(norm_type in (0, 1), "'norm_type' must be 0 (softmax) or 1 (sigmoid)")
    require(group_select_mode in (0, 1), "'group_select_mode' must be 0 (highest) or 1 (sum of the two highest)")
    routing = Routing(
        k, groups, kept_groups, group_top_k=group_select_mode + 1, scoring="sigmoid" if norm_type else "softmax"
    )
    weights, ids = new_routes(logits, size["E"], routing, logits.dtype)
    scores = logits.new_empty(logits.shape, dtype=torch.float32)
    route(logits, routing, float(scale), weights, ids, bias, scores)
    return weights, ids, scores


def router(
    logits: torch.Tensor,
    bias: torch.Tensor | None = None,
    k: int = 8,
    groups: int = 1,
    kept_groups: int = 1,
    scale: float = 1.0,
    norm_type: int = 1,
    group_select_mode: int = 1,
) -> Router:
    scores = logits.float().sigmoid() if norm_type else logits.float().softmax(-1)
    return Router(scores, bias, k, groups, kept_groups, scale=scale, group_top_k=2 if group_select_mode else 1)


def reference(logits: torch.Tensor, *rest: Any, stable: bool = True, **options: Any) -> tuple[torch.Tensor, ...]:
    plain = router(logits, *rest, **options)
    weights, ids = plain.routes(stable)
    return weights.to(logits.dtype), ids, plain.scores


def compare(actual: Any, expected: Any, arguments: Arguments) -> None:
    router(*arguments).compare(actual[:2], expected[:2])
    assert_matches(actual[2], expected[2], 1e-5, "scores")


def example() -> Arguments:
    return inputs.normal(37, 44), inputs.normal(44) / 8, 5, 4, 2, 2.5


def workload() -> Workload:
    arguments = inputs.normal(4096, 256), inputs.normal(256) / 8, 8, 8, 4
    return Workload(arguments, "4096 tokens, 8 of 256 in 4 of 8 groups", peer=partial(reference, stable=False))


OPERATORS = [
    Operator("experimental/vector", "moe_gating_topk", moe_gating_topk, reference, example, workload, compare=compare)
]
