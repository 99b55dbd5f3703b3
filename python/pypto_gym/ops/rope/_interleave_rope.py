"""The split layout, with a table entry for each channel."""

import torch

import pypto

from ..._kernels.annotations import Heads
from ..._kernels.rope import rotate_split
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require_even_width, require_shape
from .._plain import inputs


@pypto.frontend.jit
def forward(x: Heads, cos: Heads, sin: Heads, y: Heads) -> None:
    y[:] = rotate_split(x, cos, sin)


@pypto.custom_op("pypto_gym::interleave_rope")
def interleave_rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """`y[i] = x[2i] cos[2i] - x[2i+1] sin[2i]`, and `y[D/2+i] = x[2i] sin[2i+1] + x[2i+1] cos[2i+1]`.

    With each entry of the tables given twice in a row, this is the split layout.

    Args:
        x: float [B, N, S, D].
        cos, sin: float [B, 1, S, D] or [B, 1, 1, D].

    Returns:
        y: like `x`.
    """
    size = match(x=(x, "B N S D", FLOATS), cos=(cos, "B 1 rows D", FLOATS), sin=(sin, "B 1 rows D", FLOATS))
    require_shape(size["rows"] in (size["S"], 1), "the tables must have one row, or one for each position")
    require_even_width(size["D"])
    y = x.new_empty(x.shape)
    forward(x, cos, sin, y)
    return y


def reference(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    (u, v), (cos_u, cos_v), (sin_u, sin_v) = (each.float().unflatten(-1, (-1, 2)).unbind(-1) for each in (x, cos, sin))
    return torch.cat([u * cos_u - v * sin_u, u * sin_v + v * cos_v], -1).to(x.dtype)


def example() -> Arguments:
    return inputs.normal(2, 3, 19, 44), inputs.normal(2, 1, 19, 44), inputs.normal(2, 1, 19, 44)


def workload() -> Workload:
    tables = inputs.rotary_tables(2, 1, 128, width=64, layout="pair")
    return Workload((inputs.normal(2, 128, 128, 64), *tables), "[2, 128, 128, 64]")


OPERATORS = [Operator("experimental/vector", "InterleaveRope", interleave_rope, reference, example, workload)]
