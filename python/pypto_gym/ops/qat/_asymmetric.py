"""Fake quantisation to a few bits, with a learnt scale and offset for each group of weights."""

from functools import partial
from typing import Any

import torch

import pypto
from pypto import Tensor

from ..._arguments import FLOATS, match, require, require_shape
from ..._operator import Arguments, Operator, Workload
from ..._plain import inputs
from ..._tiles.annotations import Rows
from ..._tiles.numbers import wide


def level(position: Tensor, levels: int, clip: float) -> Tensor:
    return pypto.round(pypto.clip(position, -clip, clip) * levels - 0.5) + 0.5


@pypto.frontend.jit
def forward(weight: Rows, scale: Rows, offset: Rows, levels: int, eps: float, clip: float, y: Rows) -> None:
    step = pypto.maximum(wide(scale), eps)
    position = (wide(weight) - wide(offset)) / (step * levels)
    y[:] = level(position, levels, clip) * step + wide(offset) + wide(weight) * 0.0  # An infinity gives NaN.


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
    position = (wide(weight) - wide(offset)) / (pypto.maximum(wide(scale), eps) * levels)
    kept = pypto.abs(position) <= clip
    dweight[:] = pypto.where(kept, dy, 0.0)
    doffset[:] = pypto.sum(pypto.where(kept, 0.0, wide(dy)), -1, keepdim=True)
    pulls = wide(dy) * (level(position, levels, clip) - pypto.where(kept, position * levels, 0.0))
    dscale[:] = pypto.where(wide(scale) > eps, pypto.sum(pulls, -1, keepdim=True), 0.0)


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


def _save(ctx: Any, inputs: Arguments, output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _differentiate(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    return (*asymmetric_per_group_grad(dy, *ctx.saved_tensors, *ctx.options), None, None, None, None)


asymmetric_per_group.register_autograd(_differentiate, setup_context=_save)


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
