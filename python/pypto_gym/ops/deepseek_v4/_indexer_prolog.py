"""The queries and head weights of DeepSeek V4's indexer. Its keys come from the compressor."""

import torch

import pypto
from pypto import Tensor

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.prologs import head_weights, indexer_queries
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, FP32, INT8, match, require_rotary_width, require_shape
from .._plain import formulas, inputs
from .._plain import prologs as plain
from ._plain_steps import rope
from ._steps import rotate_tail


@pypto.frontend.jit
def indexer_prolog(
    qr8: Rows,
    sq: Rows,
    w_q: Fixed,
    w_q_scale: Fixed,
    x: Rows,
    w_weights: Fixed,
    cos: Rows,
    sin: Rows,
    hadamard: Fixed,
    q: Rows,
    weights: Rows,
    q_scale: Rows,
) -> None:
    def rotate(heads: Tensor) -> Tensor:
        return rotate_tail(heads, cos[:, None], sin[:, None])

    q[:], q_scale[:] = indexer_queries(qr8, sq, w_q, w_q_scale, rotate, hadamard)
    weights[:] = head_weights(x, w_weights, hadamard.shape[0])


@pypto.custom_op("pypto_gym::lightning_indexer_prolog_quant_v4")
def lightning_indexer_prolog_quant_v4(
    qr8: torch.Tensor,
    sq: torch.Tensor,
    w_q: torch.Tensor,
    w_q_scale: torch.Tensor,
    x: torch.Tensor,
    w_weights: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    hadamard: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The indexer's queries are the `N` heads of the int8 matmul `qr8 @ w_q`.

    Each is rotated in its last `R` channels (layout pair), multiplied by `hadamard`, and quantised to int8.

    Args:
        qr8, sq: int8 [T, Rq] and fp32 [T, 1]. From `mla_prolog_quant_v4`.
        w_q, w_q_scale: int8 [Rq, N*D] and fp32 [N*D, 1].
        x: float [T, H].
        w_weights: float [H, N].
        cos, sin: float [T, R]. Each entry stands twice in a row.
        hadamard: float [D, D].

    Returns:
        q: int8 [T, N*D].
        weights: fp16 [T, N]. `x @ w_weights / sqrt(N * D)`.
        q_scale: fp16 [T, N].
    """
    size = match(
        qr8=(qr8, "T Rq", INT8),
        sq=(sq, "T 1", FP32),
        w_q=(w_q, "Rq N*D", INT8),
        w_q_scale=(w_q_scale, "N*D 1", FP32),
        x=(x, "T H", FLOATS),
        w_weights=(w_weights, "H N", FLOATS),
        cos=(cos, "T R", FLOATS),
        sin=(sin, "T R", FLOATS),
        hadamard=(hadamard, "D D", FLOATS),
    )
    require_shape(size["N*D"] == size["N"] * size["D"] > 0, "'w_q' must have D columns for each of N heads")
    require_rotary_width(size["R"], size["D"])
    q = qr8.new_empty(size["T"], size["N*D"])
    weights, q_scale = (x.new_empty(size["T"], size["N"], dtype=torch.float16) for _ in range(2))
    heads = q.view(size["T"], size["N"], size["D"])
    indexer_prolog(qr8, sq, w_q, w_q_scale, x, w_weights, cos, sin, hadamard, heads, weights, q_scale[..., None])
    return q, weights, q_scale


def reference(
    qr8: torch.Tensor,
    sq: torch.Tensor,
    w_q: torch.Tensor,
    w_q_scale: torch.Tensor,
    x: torch.Tensor,
    w_weights: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    hadamard: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    heads = formulas.int8_matmul(qr8, sq, w_q, w_q_scale).unflatten(1, (-1, len(hadamard)))
    codes, scale = formulas.quantise_int8(rope(heads, cos[:, None], sin[:, None]) @ hadamard.float())
    return codes.flatten(1), plain.head_weights(x, w_weights, len(hadamard)), scale[..., 0].half()


def arguments(tokens: int, hidden: int, rank: int, heads: int, width: int, rotary: int) -> Arguments:
    w_q, scale = inputs.int8_weights(rank, heads * width)
    return (
        *formulas.quantise_int8(torch.randn(tokens, rank)),
        *(w_q, scale[:, None], inputs.normal(tokens, hidden), inputs.weights(hidden, heads)),
        *inputs.rotary_tables(tokens, width=rotary, layout="pair"),
        plain.hadamard(width),
    )


def example(tokens: int = 37) -> Arguments:
    return arguments(tokens, hidden=203, rank=75, heads=5, width=32, rotary=12)


def workload() -> Workload:
    given = arguments(8, hidden=4096, rank=1024, heads=64, width=128, rotary=64)
    return Workload(given, "8 tokens", 2 * 8 * 64 * (1024 * 128 + 4096 + 128 * 128))


OPERATORS = [
    Operator(
        "deepseek_v4",
        "lightning_indexer_prolog_quant_v4",
        lightning_indexer_prolog_quant_v4,
        reference,
        example,
        workload,
    )
]
