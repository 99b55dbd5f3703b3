"""The norm of each head and its rotation, as in Qwen3's attention."""

import torch

import pypto

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.norm import rms
from ..._kernels.rope import rotate_half
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require_even_width
from .._plain import formulas, inputs, stock
from ._rope import reference_rotation


@pypto.frontend.jit
def forward(x: Rows, weight: Fixed, cos: Rows, sin: Rows, eps: float, y: Rows) -> None:
    y[:] = rotate_half(rms(x, weight, eps), cos[:, None], sin[:, None])


@pypto.custom_op("pypto_gym::rms_norm_rope")
def rms_norm_rope(
    x: torch.Tensor, weight: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, eps: float = 1e-6
) -> torch.Tensor:
    """`rms(x, weight)` of each head, then rotated in the half layout.

    Args:
        x: float [S, N, D]. Queries or keys.
        weight: float [D].
        cos, sin: float [S, D].

    Returns:
        y: like `x`.
    """
    size = match(
        x=(x, "S N D", FLOATS), weight=(weight, "D", FLOATS), cos=(cos, "S D", FLOATS), sin=(sin, "S D", FLOATS)
    )
    require_even_width(size["D"])
    y = x.new_empty(x.shape)
    forward(x, weight, cos, sin, eps, y)
    return y


def reference(
    x: torch.Tensor, weight: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, eps: float = 1e-6
) -> torch.Tensor:
    return reference_rotation(formulas.rms(x, weight, eps), cos[:, None], sin[:, None]).to(x.dtype)


def example() -> Arguments:
    return inputs.normal(37, 3, 44), inputs.gain(44), *inputs.rotary_tables(37, width=44)


def workload() -> Workload:
    x, (cos, sin) = inputs.normal(1024, 16, 128), inputs.rotary_tables(1024, width=128)
    rivals = {}
    if qwen3 := stock.modeling("qwen3"):
        norm, no_keys = qwen3.Qwen3RMSNorm(128).bfloat16(), x[:, :0]
        rivals["transformers"] = lambda: qwen3.apply_rotary_pos_emb(norm(x), no_keys, cos, sin)
    return Workload((x, inputs.gain(128), cos, sin), "1024 tokens, 16 heads", rivals=rivals)


OPERATORS = [Operator("qwen3_1_7b", "rms_norm_rope", rms_norm_rope, reference, example, workload)]
