"""A router's logits."""

import torch
import torch.nn.functional as F

import pypto

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.linear import project
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match
from .._plain import inputs


@pypto.frontend.jit
def forward(x: Rows, weight: Fixed, logits: Rows) -> None:
    logits[:] = project(x, weight.T)


@pypto.custom_op("pypto_gym::gate")
def gate(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`x @ weight.T`: each token's logit for each expert.

    Args:
        x: float [T, H].
        weight: float [E, H].

    Returns:
        logits: fp32 [T, E].
    """
    size = match(x=(x, "T H", FLOATS), weight=(weight, "E H", FLOATS))
    logits = x.new_empty(size["T"], size["E"], dtype=torch.float32)
    forward(x, weight, logits)
    return logits


def reference(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return F.linear(x.float(), weight.float())


def random_weight(experts: int, hidden: int) -> torch.Tensor:
    return inputs.weights(hidden, experts, dtype=torch.float32).T.contiguous()


def example() -> Arguments:
    return torch.randn(37, 203), random_weight(44, 203)


def workload() -> Workload:
    arguments = torch.randn(128, 5120), random_weight(160, 5120)
    return Workload(arguments, "128 tokens, 5120 to 160", 2 * 128 * 5120 * 160)


OPERATORS = [Operator("glm_v4_5", "gate", gate, reference, example, workload, 2e-5)]
