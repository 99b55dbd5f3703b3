"""Each token's experts, from its logits."""

from typing import Any

import torch

import pypto

from ..._kernels.routing import Routing, route
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match
from .._plain import inputs
from ._plain_routing import Router, Routes
from ._routes import new_routes


@pypto.custom_op("pypto_gym::select_experts")
def select_experts(
    logits: torch.Tensor,
    bias: torch.Tensor,
    k: int = 8,
    groups: int = 1,
    kept_groups: int = 1,
    renormalise: bool = True,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Picks for each token the `k` experts with the highest `sigmoid(logits) + bias`, and weighs them without the bias.

    The experts form `groups` equal runs, each worth the sum of its two highest values. Only those in the best
    `kept_groups` runs can be picked. Ties go to the lower index.

    Args:
        logits: float [T, E].
        bias: float [E].
        renormalise: Whether to divide a token's weights by their sum.

    Returns:
        weights: fp32 [T, k].
        ids: int32 [T, k]. Best first, and in range whatever the logits are.
    """
    size = match(logits=(logits, "T E", FLOATS), bias=(bias, "E", FLOATS))
    routing = Routing(k, groups, kept_groups, renormalise)
    weights, ids = new_routes(logits, size["E"], routing, torch.float32)
    route(logits, routing, 1.0, weights, ids, bias)
    return weights, ids


def router(
    logits: torch.Tensor,
    bias: torch.Tensor,
    k: int = 8,
    groups: int = 1,
    kept_groups: int = 1,
    renormalise: bool = True,
) -> Router:
    return Router(logits.float().sigmoid(), bias, k, groups, kept_groups, renormalise)


def reference(*arguments: Any, **options: Any) -> Routes:
    return router(*arguments, **options).routes()


def compare(actual: Routes, expected: Routes, arguments: Arguments) -> None:
    router(*arguments).compare(actual, expected)


def example() -> Arguments:
    return torch.randn(37, 44), inputs.normal(44) / 8, 5, 4, 2


def workload() -> Workload:
    arguments = torch.randn(4096, 160), inputs.normal(160) / 8
    return Workload(arguments, "4096 tokens, 8 of 160", peer=lambda *given: router(*given).routes(stable=False))


OPERATORS = [Operator("glm_v4_5", "select_experts", select_experts, reference, example, workload, compare=compare)]
