"""The statistics of batch normalisation."""

from typing import Any

import torch

import pypto
from pypto import DYNAMIC, STATIC, Tensor

from ..._kernels.annotations import Fixed
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match
from .._plain import inputs

Planes: Any = Tensor([DYNAMIC, STATIC, DYNAMIC])


@pypto.frontend.jit
def moments(x: Planes, total: Fixed, square_total: Fixed) -> None:
    planes, square_planes = pypto.sum(fp32(x), 2), pypto.sum(fp32(x) * fp32(x), 2)
    total[:] = pypto.sum(planes, 0)
    square_total[:] = pypto.sum(square_planes, 0)


@pypto.custom_op("pypto_gym::bn_training_reduce")
def bn_training_reduce(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The sums of `x` and of `x²` in each channel.

    Args:
        x: float [N, C, H, W].

    Returns:
        sum, square_sum: fp32 [C].
    """
    channels = match(x=(x, "N C H W", FLOATS))["C"]
    total, square_total = (x.new_empty(channels, dtype=torch.float32) for _ in range(2))
    moments(x.flatten(2), total, square_total)
    return total, square_total


def reference(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x.float().sum((0, 2, 3)), x.float().square().sum((0, 2, 3))


def example() -> Arguments:
    return (inputs.normal(3, 5, 13, 17, dtype=torch.float16) + 1,)


def workload() -> Workload:
    return Workload((torch.randn(32, 64, 56, 56) + 1,), "[32, 64, 56, 56]")


OPERATORS = [
    Operator("experimental/vector", "BNTrainingReduce", bn_training_reduce, reference, example, workload, 1e-5)
]
