"""Fake quantisation with a learnt scale, for the whole weight or for each row."""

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
def forward(weight: Rows, scale: Rows, eps: float, lo: float, hi: float, y: Rows) -> None:
    step = step_of(scale, eps)
    y[:] = clip_through(round_through(fp32(weight) / step), lo, hi) * step + nan_if_infinite(weight)


def _restored(weight: torch.Tensor, scale: torch.Tensor, dims: str, eps: float, lo: int, hi: int) -> torch.Tensor:
    match(weight=(weight, "N M", FLOATS), scale=(scale, dims, FLOATS))
    require(lo <= hi, "`lo` must not exceed `hi`")
    y = weight.new_empty(weight.shape)
    forward(weight, scale, eps, float(lo), float(hi), y)
    return y


@pypto.custom_op("pypto_gym::symmetric_per_tensor")
def symmetric_per_tensor(
    weight: torch.Tensor, scale: torch.Tensor, eps: float = 1e-4, lo: int = -128, hi: int = 127
) -> torch.Tensor:
    """`clamp(round(weight / s), lo, hi) * s`, where `s = max(scale, eps)`.

    Args:
        weight: float [N, M].
        scale: float [1, 1].

    Returns:
        y: like `weight`.
    """
    return _restored(weight, scale, "1 1", eps, lo, hi)


@pypto.custom_op("pypto_gym::symmetric_per_channel")
def symmetric_per_channel(
    weight: torch.Tensor, scale: torch.Tensor, eps: float = 1e-4, lo: int = -128, hi: int = 127
) -> torch.Tensor:
    """As `symmetric_per_tensor`, with a scale for each row.

    Args:
        weight: float [N, M].
        scale: float [N, 1].

    Returns:
        y: like `weight`.
    """
    return _restored(weight, scale, "N 1", eps, lo, hi)


@pypto.custom_op("pypto_gym::symmetric_grad", fake=fake_gradients(2))
def symmetric_grad(
    dy: torch.Tensor, weight: torch.Tensor, scale: torch.Tensor, eps: float = 1e-4, lo: int = -128, hi: int = 127
) -> tuple[torch.Tensor, torch.Tensor]:
    """The backward pass of both symmetric operators.

    With `u = weight / s`, an element is kept if `round(u)` is within the bounds. `dweight = dy * kept`, and
    `dscale = Σ dy * (clamp(round(u), lo, hi) - kept * u)`, or 0 where `scale ≤ eps`.

    Args:
        dy, weight: float [N, M].
        scale: float [N, 1] or [1, 1].

    Returns:
        dweight, dscale: like `weight` and `scale`.
    """
    size = match(weight=(weight, "N M", FLOATS), dy=(dy, "N M", FLOATS), scale=(scale, "rows 1", FLOATS))
    require_shape(size["rows"] in (size["N"], 1), "there must be one scale, or one for each row")
    dweight, dscale = derived_gradients(forward, weight, scale, float(eps), float(lo), float(hi), dy=dy)
    return dweight, dscale


def reference(
    weight: torch.Tensor, scale: torch.Tensor, eps: float = 1e-4, lo: int = -128, hi: int = 127
) -> torch.Tensor:
    step = scale.float().masked_fill(scale.float() <= eps, eps)
    u = weight.float() / step
    z = formulas.clamp_through(formulas.straight_through(u.round(), u), lo, hi)
    return (z * step).masked_fill_(weight.isinf(), torch.nan).to(weight.dtype)


def arguments(rows: int, columns: int, per_row: bool) -> Arguments:
    return inputs.normal(rows, columns), inputs.gain(rows if per_row else 1, 1) / 64


def workload(per_row: bool) -> Workload:
    weight, scale = arguments(2048, 3072, per_row)
    wide_weight, steps = weight.float(), scale.float().flatten()
    zeros = torch.zeros(len(steps), dtype=torch.int32)
    if per_row:
        fused = partial(torch.fake_quantize_per_channel_affine, wide_weight, steps, zeros, 0, -128, 127)
    else:
        fused = partial(torch.fake_quantize_per_tensor_affine, wide_weight, steps, zeros, -128, 127)
    return Workload((weight, scale), "[2048, 3072]", rivals={"fp32 fused": fused})


OPERATORS = [
    Operator("qat", op.__name__, op, reference, partial(arguments, 37, 203, per_row), partial(workload, per_row), 0)
    for op, per_row in [(symmetric_per_tensor, False), (symmetric_per_channel, True)]
]
