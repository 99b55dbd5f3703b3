"""The weighted sum of a token's experts."""

import torch

import pypto

from ..._kernels.annotations import Rows
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require_shape
from .._plain import inputs


@pypto.frontend.jit
def combine(data: Rows, weights: Rows, y: Rows) -> None:
    k = weights.shape[1]
    acc = fp32(data[:, k])
    for j in range(k):
        acc = acc + fp32(weights[:, j, None]) * fp32(data[:, j])
    y[:] = acc


@pypto.custom_op("pypto_gym::attention_worker_combine")
def attention_worker_combine(data: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """`data[:, k] + sum(weights[:, j, None] * data[:, j] for j in range(k))`.

    Args:
        data: float [T, k + 1, H]. The results of a token's routed experts, then that of the shared one.
        weights: float [T, k].

    Returns:
        y: [T, H], in the dtype of `data`.
    """
    size = match(data=(data, "T k+1 H", FLOATS), weights=(weights, "T k", FLOATS))
    require_shape(size["k+1"] == size["k"] + 1, "'data' must have one slice for each weight, and one more")
    y = data.new_empty(size["T"], size["H"])
    combine(data, weights, y)
    return y


def reference(data: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    wide_data = data.float()
    return torch.baddbmm(wide_data[:, -1:], weights.float()[:, None], wide_data[:, :-1])[:, 0].to(data.dtype)


def baseline(data: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Elementwise, which `torch.compile` makes one pass of."""
    acc = torch.addcmul(data[:, -1], weights[:, :1], data[:, 0])
    for j in range(1, weights.shape[1]):
        acc.addcmul_(weights[:, j, None], data[:, j])
    return acc.to(data.dtype)


def example() -> Arguments:
    return inputs.normal(19, 4, 203), torch.rand(19, 3)


def workload() -> Workload:
    arguments = inputs.normal(512, 9, 7168), torch.rand(512, 8)
    return Workload(arguments, "512 tokens of 7168, 8 experts and 1", 2 * 512 * 8 * 7168, peer=baseline)


NAME = "attention_worker_combine"
OPERATORS = [Operator("experimental/ops_transformer", NAME, attention_worker_combine, reference, example, workload)]
