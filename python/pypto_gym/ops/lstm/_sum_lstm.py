"""The cell of Arctic's speculator, whose gates are a sum of the state's projection and the token's embedding."""

from functools import partial

import torch
import torch.nn.functional as F

import pypto
from pypto import Tensor

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.norm import rms
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require_shape
from .._plain import formulas, inputs


def activated(x: Tensor, gain: Tensor | None, bias: Tensor | None, eps: float, exact: bool) -> Tensor:
    normed = rms(x, gain, eps) if bias is None else rms(x, gain, eps) + fp32(bias)
    return pypto.gelu(normed) if exact else normed * pypto.sigmoid(normed * 1.702)


@pypto.frontend.jit
def step(
    states: Rows,
    z: Rows,
    cell: Rows,
    h: Rows,
    new_cell: Rows,
    alpha: float,
    eps_cell: float,
    eps_state: float,
    exact: bool,
    wc: Fixed = None,
    bc: Fixed = None,
    ws: Fixed = None,
    bs: Fixed = None,
) -> None:
    width = cell.shape[1]
    parts = [slice(start, start + width) for start in (0, width, 2 * width, 3 * width)]
    forget, admit, emit, candidate = [fp32(states[:, part]) + fp32(z[:, part]) * alpha for part in parts]
    kept = fp32(cell) * pypto.sigmoid(forget) + activated(candidate, wc, bc, eps_cell, exact) * pypto.sigmoid(admit)
    new_cell[:] = kept
    h[:] = activated(kept, ws, bs, eps_state, exact) * pypto.sigmoid(emit)


@pypto.custom_op("pypto_gym::sum_lstm")
def sum_lstm(
    states: torch.Tensor,
    z: torch.Tensor,
    cell: torch.Tensor,
    wc: torch.Tensor | None = None,
    bc: torch.Tensor | None = None,
    ws: torch.Tensor | None = None,
    bs: torch.Tensor | None = None,
    alpha: float = 0.1,
    eps_cell: float = 1e-6,
    eps_state: float = 1e-6,
    exact_gelu: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """With `[f|i|o|c] = states + alpha z`, the new cell is `cell sigmoid(f) + gelu(rms(c, wc) + bc) sigmoid(i)`.

    Of that cell, `h = gelu(rms(cell, ws) + bs) sigmoid(o)`.

    Args:
        states, z: float [B, 4 D].
        cell: float [B, D].
        wc, bc, ws, bs: float [D], or None.
        exact_gelu: the erf form, in place of `x sigmoid(1.702 x)`.

    Returns:
        h, cell: new tensors like `cell`.
    """
    vectors = {name: (given, "D", FLOATS) for name, given in {"wc": wc, "bc": bc, "ws": ws, "bs": bs}.items()}
    size = match(cell=(cell, "B D", FLOATS), states=(states, "B gates", FLOATS), z=(z, "B gates", FLOATS), **vectors)
    require_shape(size["gates"] == 4 * size["D"], "`states` must be four times as wide as `cell`")
    h, new_cell = cell.new_empty(cell.shape), cell.new_empty(cell.shape)
    step(states, z, cell, h, new_cell, alpha, eps_cell, eps_state, exact_gelu, wc, bc, ws, bs)
    return h, new_cell


def reference(
    states: torch.Tensor,
    z: torch.Tensor,
    cell: torch.Tensor,
    wc: torch.Tensor | None = None,
    bc: torch.Tensor | None = None,
    ws: torch.Tensor | None = None,
    bs: torch.Tensor | None = None,
    alpha: float = 0.1,
    eps_cell: float = 1e-6,
    eps_state: float = 1e-6,
    exact_gelu: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    def gelu(x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        x = x if bias is None else x + bias.float()
        return F.gelu(x) if exact_gelu else x * (1.702 * x).sigmoid()

    f, i, o, c = torch.add(states.float(), z.float(), alpha=alpha).chunk(4, -1)
    new_cell = cell.float() * f.sigmoid() + gelu(formulas.rms(c, wc, eps_cell), bc) * i.sigmoid()
    h = gelu(formulas.rms(new_cell, ws, eps_state), bs) * o.sigmoid()
    return h.to(cell.dtype), new_cell.to(cell.dtype)


def arguments(batch: int, width: int) -> Arguments:
    normal, gain = partial(inputs.normal, dtype=torch.float16), partial(inputs.gain, dtype=torch.float16)
    rows = normal(batch, 4 * width), normal(batch, 4 * width), normal(batch, width)
    return *rows, gain(width), normal(width), gain(width), normal(width)


def workload() -> Workload:
    return Workload(arguments(32, 4096), "batch 32, width 4096")


OPERATORS = [Operator("arctic", "sum_lstm", sum_lstm, reference, partial(arguments, 7, 203), workload, 1e-5)]
