"""The gated MLP, with its gate and up weights apart or side by side."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import pypto
from pypto import DT_FP32

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.mlp import gated_mlp, glu
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require_shape
from .._autograd import register_backward
from .._plain import feed_forward, inputs, stock
from .._views import as_rows
from ._fused_swiglu import fused_swiglu_grad, projection


@pypto.frontend.jit
def down_backward(dy: Rows, g: Rows, u: Rows, dwd: Fixed, dbd: Fixed) -> None:
    dwd[:] = pypto.matmul(pypto.cast(glu(g, u), dy.dtype), dy, dwd.dtype, a_trans=True)
    dbd[:] = pypto.sum(pypto.cast(dy, DT_FP32), 0)


@pypto.custom_op("pypto_gym::swiglu_mlp")
def swiglu_mlp(
    x: torch.Tensor,
    wg: torch.Tensor,
    wu: torch.Tensor,
    wd: torch.Tensor,
    bg: torch.Tensor | None = None,
    bu: torch.Tensor | None = None,
    bd: torch.Tensor | None = None,
) -> torch.Tensor:
    """`h @ wd + bd`, where `h = silu(x @ wg + bg) * (x @ wu + bu)` is rounded to the dtype of `x`.

    Args:
        x: float [..., H].
        wg, wu: float [H, I]. A view such as `linear.weight.T` is read in place.
        wd: float [I, H]. Likewise.
        bg, bu: float [I], or None.
        bd: float [H], or None.

    Returns:
        y: like `x`.
    """
    match(
        x=(x, "... H", FLOATS),
        wg=(wg, "H I", FLOATS),
        wu=(wu, "H I", FLOATS),
        wd=(wd, "I H", FLOATS),
        bg=(bg, "I", FLOATS),
        bu=(bu, "I", FLOATS),
        bd=(bd, "H", FLOATS),
    )
    y = x.new_empty(x.shape)
    gated_mlp(as_rows(x), wg, wu, wd, as_rows(y), bg, bu, bd)
    return y


@pypto.custom_op("pypto_gym::expert_ffn")
def expert_ffn(x: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor) -> torch.Tensor:
    """`h @ w2`, where `h = swiglu(x @ w13)` is rounded to the dtype of `x`.

    Args:
        x: float [..., H].
        w13: float [H, 2 * I]. The gate's columns come first. A view such as `linear.weight.T` is read in place.
        w2: float [I, H]. Likewise.

    Returns:
        y: like `x`.
    """
    size = match(x=(x, "... H", FLOATS), w13=(w13, "H 2I", FLOATS), w2=(w2, "I H", FLOATS))
    inner = size["I"]
    require_shape(size["2I"] == 2 * inner, "'w13' must have two columns for each row of 'w2'")
    y = x.new_empty(x.shape)
    gated_mlp(as_rows(x), w13[:, :inner], w13[:, inner:], w2, as_rows(y))
    return y


@pypto.custom_op("pypto_gym::_down_projection_grad")
def _down_projection_grad(
    dy: torch.Tensor, g: torch.Tensor, u: torch.Tensor, wd: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    dwd, dbd = wd.new_empty(wd.shape), wd.new_empty(wd.shape[1])
    down_backward(dy, g, u, dwd, dbd)
    return dwd, dbd


def _backward(
    dy: torch.Tensor, x: torch.Tensor, wg: torch.Tensor, wu: torch.Tensor, wd: torch.Tensor, bg: Any, bu: Any, bd: Any
) -> tuple[torch.Tensor | None, ...]:
    rows, dy = as_rows(x), as_rows(dy)
    g, u = projection(rows, wg, bg), projection(rows, wu, bu)
    dwd, dbd = _down_projection_grad(dy, g, u, wd)
    dx, dwg, dwu, dbg, dbu = fused_swiglu_grad(projection(dy, wd.T, None), g, u, rows, wg, wu)
    of_biases = (None if bias is None else found for bias, found in [(bg, dbg[0]), (bu, dbu[0]), (bd, dbd)])
    return dx.view(x.shape), dwg, dwu, dwd, *of_biases


def _expert_backward(
    dy: torch.Tensor, x: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor
) -> tuple[torch.Tensor | None, ...]:
    wg, wu = w13.tensor_split(2, 1)
    dx, dwg, dwu, dw2, *_ = _backward(dy, x, wg, wu, w2, None, None, None)
    return dx, torch.cat([dwg, dwu], 1), dw2


register_backward(swiglu_mlp, _backward)
register_backward(expert_ffn, _expert_backward)


def reference(
    x: torch.Tensor,
    wg: torch.Tensor,
    wu: torch.Tensor,
    wd: torch.Tensor,
    bg: torch.Tensor | None = None,
    bu: torch.Tensor | None = None,
    bd: torch.Tensor | None = None,
) -> torch.Tensor:
    def linear(rows: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        return F.linear(rows.float(), weights.float().T, None if bias is None else bias.float())

    hidden = F.silu(linear(x, wg, bg)) * linear(x, wu, bu)
    return linear(hidden.to(x.dtype), wd, bd).to(x.dtype)


def example() -> Arguments:
    weights = inputs.weights(203, 150), inputs.weights(203, 150), inputs.weights(150, 203)
    return inputs.normal(37, 203), *weights, inputs.normal(150), inputs.normal(150), inputs.normal(203)


def expert_example() -> Arguments:
    return inputs.normal(37, 203), inputs.weights(203, 300), inputs.weights(150, 203)


def workload() -> Workload:
    tokens, hidden, inner = 32, 2048, 11008
    x = inputs.normal(tokens, hidden)
    shapes = (hidden, inner), (hidden, inner), (inner, hidden)
    weights = [feed_forward.as_in_linear(inputs.weights(*shape)) for shape in shapes]
    rivals = {}
    if qwen := stock.modeling("qwen2_5_vl"):
        rivals["transformers"] = partial(feed_forward.stock_mlp(qwen.Qwen2MLP, *weights), x)
    return Workload((x, *weights), f"{tokens} tokens, {hidden} to {inner}", 6 * tokens * hidden * inner, rivals=rivals)


def expert_workload() -> Workload:
    tokens, hidden, inner = 32, 2048, 512  # LLaDA2 refines a block of 32 tokens at a time.
    x = inputs.normal(tokens, hidden)
    w13, w2 = (feed_forward.as_in_linear(inputs.weights(*shape)) for shape in [(hidden, 2 * inner), (inner, hidden)])
    rivals = {}
    if glm := stock.modeling("glm4_moe"):
        rivals["transformers"] = partial(feed_forward.stock_mlp(glm.Glm4MoeMLP, w13[:, :inner], w13[:, inner:], w2), x)
    return Workload((x, w13, w2), f"{tokens} tokens, {hidden} to {inner}", 6 * tokens * hidden * inner, rivals=rivals)


# An element of `h` that lies near a tie may round the other way.
TOLERANCE = 3e-3
OPERATORS = [
    Operator("gutenocr_3b", "swiglu_mlp", swiglu_mlp, reference, example, workload, TOLERANCE),
    Operator("llada2_moe", "expert_ffn", expert_ffn, feed_forward.expert, expert_example, expert_workload, TOLERANCE),
]
