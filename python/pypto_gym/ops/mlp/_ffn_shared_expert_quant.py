"""A gated MLP with int8 weights and activations."""

import torch

import pypto

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.mlp import int8_mlp
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, INT8, match, require_shape
from .._plain import feed_forward, inputs
from .._views import as_rows


@pypto.frontend.jit
def forward(x: Rows, w13: Fixed, w2: Fixed, w13_scale: Fixed, w2_scale: Fixed, y: Rows) -> None:
    y[:] = int8_mlp(x, w13, w2, w13_scale, w2_scale)


@pypto.custom_op("pypto_gym::ffn_shared_expert_quant")
def ffn_shared_expert_quant(
    x: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor, w13_scale: torch.Tensor, w2_scale: torch.Tensor
) -> torch.Tensor:
    """`swiglu(x @ (w13 * w13_scale)) @ (w2 * w2_scale)`. Each row is quantised to int8 ahead of each matmul.

    Args:
        x: float [..., H].
        w13: int8 [H, 2 * I]. The gate's columns come first. A transposed view is read in place, and is the faster.
        w2: int8 [I, H]. Likewise.
        w13_scale: float [2 * I].
        w2_scale: float [H].

    Returns:
        y: like `x`.
    """
    size = match(
        x=(x, "... H", FLOATS),
        w13=(w13, "H 2I", INT8),
        w2=(w2, "I H", INT8),
        w13_scale=(w13_scale, "2I", FLOATS),
        w2_scale=(w2_scale, "H", FLOATS),
    )
    require_shape(size["2I"] == 2 * size["I"], "'w13' must have two columns for each row of 'w2'")
    y = x.new_empty(x.shape)
    forward(as_rows(x), w13, w2, w13_scale, w2_scale, as_rows(y))
    return y


def example() -> Arguments:
    x = inputs.normal(19, 203)
    x[3] = 0
    return x, *feed_forward.int8_expert_weights(203, 150)


def workload() -> Workload:
    tokens, hidden, inner = 16, 5120, 1536
    arguments = inputs.normal(tokens, hidden), *feed_forward.int8_expert_weights(hidden, inner)
    return Workload(arguments, f"{tokens} tokens, {hidden} to {inner}", 6 * tokens * hidden * inner)


# A hidden code that lies near a tie may be off by one, which moves its whole row.
TOLERANCE = 2e-2
OPERATORS = [
    Operator(
        "glm_v4_5",
        "ffn_shared_expert_quant",
        ffn_shared_expert_quant,
        feed_forward.int8_expert,
        example,
        workload,
        TOLERANCE,
    )
]
