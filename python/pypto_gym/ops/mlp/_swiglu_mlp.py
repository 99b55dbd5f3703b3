"""The gated MLP, with its gate and up weights apart or side by side."""

from functools import partial

import torch
import torch.nn.functional as F

import pypto

from ..._kernels.mlp import gated_mlp
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require_shape
from .._plain import feed_forward, inputs, stock
from .._views import as_rows, new_rows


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
    y = new_rows(x)
    gated_mlp(as_rows(x), wg, wu, wd, y, bg, bu, bd)
    return y.view(x.shape)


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
    y = new_rows(x)
    gated_mlp(as_rows(x), *w13.split([inner, inner], 1), w2, y)
    return y.view(x.shape)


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
