"""Fake quantisation to a few bits, with a learnt scale and offset for each group of weights."""

from functools import partial

import torch

import pypto

from ..._kernels.annotations import Rows
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require, require_shape
from .._gradients import derived_gradients, fake_gradients
from .._plain import formulas, inputs
from ._steps import clip_through, nan_if_infinite, round_through, step_of


@pypto.frontend.jit
def forward(weight: Rows, scale: Rows, offset: Rows, levels: float, eps: float, clip: float, y: Rows) -> None:
    step = step_of(scale, eps)
    position = (fp32(weight) - fp32(offset)) / (step * levels)
    level = round_through(clip_through(position, -clip, clip) * levels - 0.5) + 0.5
    y[:] = level * step + fp32(offset) + nan_if_infinite(weight)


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
    y = weight.new_empty(scale.shape[0], group_size)
    forward(weight.reshape(y.shape), scale, offset, 2.0 ** (bits - 1), eps, clip, y)
    return y.view(weight.shape)


@pypto.custom_op("pypto_gym::asymmetric_per_group_grad", fake=fake_gradients(3))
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
    given = weight.reshape(-1, group_size), scale, offset, 2.0 ** (bits - 1), float(eps), float(clip)
    dweight, dscale, doffset = derived_gradients(forward, *given, dy=dy.reshape(-1, group_size))
    return dweight.view(weight.shape), dscale, doffset


def reference(
    weight: torch.Tensor,
    scale: torch.Tensor,
    offset: torch.Tensor,
    group_size: int = 128,
    bits: int = 4,
    eps: float = 1e-4,
    clip: float = 0.99,
) -> torch.Tensor:
    n, step = 2 ** (bits - 1), scale.float().masked_fill(scale.float() <= eps, eps)
    u = (weight.float().reshape(-1, group_size) - offset.float()) / (step * n)
    unrounded = formulas.clamp_through(u, -clip, clip) * n - 0.5
    z = formulas.straight_through(unrounded.round(), unrounded) + 0.5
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
