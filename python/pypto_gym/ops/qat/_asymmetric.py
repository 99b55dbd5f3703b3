"""Fake quantisation to a few bits, with a learnt scale and offset for each group of weights."""

from functools import partial

import torch

import pypto
from pypto import Tensor

from ..._kernels.annotations import Rows
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require, require_shape
from .._autograd import register_backward
from .._plain import inputs


def level(position: Tensor, levels: int, clip: float) -> Tensor:
    return pypto.round(pypto.clip(position, -clip, clip) * levels - 0.5) + 0.5


@pypto.frontend.jit
def forward(weight: Rows, scale: Rows, offset: Rows, levels: int, eps: float, clip: float, y: Rows) -> None:
    step = pypto.maximum(fp32(scale), eps)
    position = (fp32(weight) - fp32(offset)) / (step * levels)
    y[:] = level(position, levels, clip) * step + fp32(offset) + fp32(weight) * 0.0  # An infinity gives NaN.


@pypto.frontend.jit
def backward(
    dy: Rows,
    weight: Rows,
    scale: Rows,
    offset: Rows,
    levels: int,
    eps: float,
    clip: float,
    dweight: Rows,
    dscale: Rows,
    doffset: Rows,
) -> None:
    position = (fp32(weight) - fp32(offset)) / (pypto.maximum(fp32(scale), eps) * levels)
    kept = pypto.abs(position) <= clip
    dweight[:] = pypto.where(kept, dy, 0.0)
    doffset[:] = pypto.sum(pypto.where(kept, 0.0, fp32(dy)), -1, keepdim=True)
    grad_scale = fp32(dy) * (level(position, levels, clip) - pypto.where(kept, position * levels, 0.0))
    dscale[:] = pypto.where(fp32(scale) > eps, pypto.sum(grad_scale, -1, keepdim=True), 0.0)


def _check(weight: torch.Tensor, scale: torch.Tensor, offset: torch.Tensor, group_size: int, bits: int) -> None:
    size = match(weight=(weight, "N M", FLOATS), scale=(scale, "groups 1", FLOATS), offset=(offset, "groups 1", FLOATS))
    require(1 <= bits <= 16, "`bits` must be from 1 to 16")
    require(group_size > 0, "`group_size` must be positive")
    require_shape(size["groups"] * group_size == weight.numel(), "there must be a scale for each group of weights")


@pypto.custom_op("pypto_gym::asymmetric_per_group")
def asymmetric_per_group(
    weight: torch.Tensor,
    scale: torch.Tensor,
    offset: torch.Tensor,
    group_size: int = 128,
    bits: int = 4,
    eps: float = 1e-4,
    clip: float = 0.99,
) -> torch.Tensor:
    """`z * s + offset`, where `z = round(clamp(u, -clip, clip) * n - 0.5) + 0.5` and `u = (weight - offset) / (s * n)`.

    `s = max(scale, eps)` and `n = 2^(bits - 1)`. A group is `group_size` consecutive weights.

    Args:
        weight: float [N, M].
        scale, offset: float [N * M / group_size, 1].

    Returns:
        y: like `weight`.
    """
    _check(weight, scale, offset, group_size, bits)
    y = weight.new_empty(weight.shape)
    forward(weight.reshape(-1, group_size), scale, offset, 2 ** (bits - 1), eps, clip, y.view(-1, group_size))
    return y


@pypto.custom_op("pypto_gym::asymmetric_per_group_grad")
def asymmetric_per_group_grad(
    dy: torch.Tensor,
    weight: torch.Tensor,
    scale: torch.Tensor,
    offset: torch.Tensor,
    group_size: int = 128,
    bits: int = 4,
    eps: float = 1e-4,
    clip: float = 0.99,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The backward pass of `asymmetric_per_group`.

    An element is kept if `|u| ≤ clip`. `dweight = dy * kept`, `doffset = Σ dy * (1 - kept)`, and
    `dscale = Σ dy * (z - kept * n * u)`, or 0 where `scale ≤ eps`.

    Args:
        dy, weight: float [N, M].
        scale, offset: float [N * M / group_size, 1].

    Returns:
        dweight, dscale, doffset: like `weight`, `scale` and `offset`.
    """
    _check(weight, scale, offset, group_size, bits)
    match(weight=(weight, "N M", FLOATS), dy=(dy, "N M", FLOATS))
    dweight, dscale, doffset = (each.new_empty(each.shape) for each in (weight, scale, offset))
    dy, weight, grouped = (each.reshape(-1, group_size) for each in (dy, weight, dweight))
    backward(dy, weight, scale, offset, 2 ** (bits - 1), eps, clip, grouped, dscale, doffset)
    return dweight, dscale, doffset


register_backward(asymmetric_per_group, asymmetric_per_group_grad)


def reference(
    weight: torch.Tensor,
    scale: torch.Tensor,
    offset: torch.Tensor,
    group_size: int = 128,
    bits: int = 4,
    eps: float = 1e-4,
    clip: float = 0.99,
) -> torch.Tensor:
    n, step = 2 ** (bits - 1), scale.float().clamp(min=eps)
    u = (weight.float().reshape(-1, group_size) - offset.float()) / (step * n)
    z = (u.clamp(-clip, clip) * n - 0.5).round() + 0.5
    return (z * step + offset.float()).reshape(weight.shape).masked_fill_(weight.isinf(), torch.nan).to(weight.dtype)


def arguments(rows: int, columns: int) -> Arguments:
    groups = rows * columns // 128
    return inputs.normal(rows, columns), inputs.gain(groups, 1) / 4, inputs.normal(groups, 1) / 4


OPERATORS = [
    Operator(
        "qat",
        "asymmetric_per_group",
        asymmetric_per_group,
        reference,
        partial(arguments, 37, 384),
        lambda: Workload(arguments(2048, 3072), "[2048, 3072]"),
        tolerance=1e-6,
    )
]
