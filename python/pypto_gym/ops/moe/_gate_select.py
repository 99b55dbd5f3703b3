"""A whole router: the kernels of `gate` and `select_experts` in a row."""

import types
from functools import partial
from typing import Any

import torch

import pypto

from ..._kernels.routing import Routing, route
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match
from .._plain import inputs, stock
from . import _gate
from ._plain_routing import Router, Routes
from ._routes import new_routes


@pypto.custom_op("pypto_gym::gate_select")
def gate_select(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    k: int = 8,
    groups: int = 8,
    kept_groups: int = 4,
    scale: float = 2.5,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`select_experts` on the logits `x @ weight.T`, with each token's weights made to sum to `scale`.

    Args:
        x: float [T, H].
        weight: float [E, H].
        bias: float [E].

    Returns:
        weights: fp32 [T, k].
        ids: int32 [T, k]. Best first.
    """
    size = match(x=(x, "T H", FLOATS), weight=(weight, "E H", FLOATS), bias=(bias, "E", FLOATS))
    routing = Routing(k, groups, kept_groups)
    weights, ids = new_routes(x, size["E"], routing, torch.float32)
    route(_gate.gate(x, weight), routing, float(scale), weights, ids, bias)
    return weights, ids


def router(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    k: int = 8,
    groups: int = 8,
    kept_groups: int = 4,
    scale: float = 2.5,
) -> Router:
    return Router(_gate.reference(x, weight).sigmoid(), bias, k, groups, kept_groups, scale=scale)


def reference(*arguments: Any, **options: Any) -> Routes:
    return router(*arguments, **options).routes()


def compare(actual: Routes, expected: Routes, arguments: Arguments) -> None:
    router(*arguments).compare(actual, expected)


def example() -> Arguments:
    return inputs.normal(37, 203), _gate.random_weight(44, 203), torch.randn(44) / 8, 5, 4, 2


def workload() -> Workload:
    tokens, hidden, experts = 256, 2048, 256
    x, weight, bias = inputs.normal(tokens, hidden), _gate.random_weight(experts, hidden), torch.randn(experts) / 8
    rivals = {}
    if glm := stock.modeling("glm4_moe"):
        sizes = {"hidden_size": hidden, "num_local_experts": experts, "num_experts_per_tok": 8, "n_group": 8}
        config = types.SimpleNamespace(**sizes, topk_group=4, norm_topk_prob=True, routed_scaling_factor=2.5)
        module = glm.Glm4MoeTopkRouter(config)
        module.load_state_dict({"weight": weight, "e_score_correction_bias": bias})
        rivals["transformers"] = partial(module, x)
    return Workload(
        (x, weight, bias),
        f"{tokens} tokens of {hidden}, 8 of {experts}",
        2 * tokens * hidden * experts,
        peer=lambda *given: router(*given).routes(stable=False),
        rivals=rivals,
    )


OPERATORS = [Operator("llada2_moe", "gate_select", gate_select, reference, example, workload, compare=compare)]
