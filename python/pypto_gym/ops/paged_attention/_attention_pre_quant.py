"""What comes before GLM-4.5's attention: a residual norm, an int8 projection, and the heads' norms and RoPE."""

from typing import Any

import torch

import pypto
from pypto import DT_INT32, Tensor

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.norm import rms
from ..._kernels.quantisation import nan_unless_finite, to_int8
from ..._kernels.rope import rotate_half
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, FP32, INT8, match, require_groups, require_shape
from .._plain import formulas, inputs
from .._results import new_result


def finish_heads(heads: Tensor, gain: Tensor, bias: Tensor, cos: Tensor, sin: Tensor, eps: Any, out: Tensor) -> None:
    normed, rotary = rms(heads, gain, eps) + fp32(bias), 2 * cos.shape[-1]
    out[:, :, 0:] = rotate_half(normed[..., :rotary], cos, sin)
    if rotary < heads.shape[-1]:
        out[:, :, rotary:] = normed[..., rotary:]


@pypto.frontend.jit
def project(
    x: Rows,
    w: Fixed,
    b: Fixed,
    inv_scale: Fixed,
    offset: Fixed,
    weight: Fixed,
    qbias: Fixed,
    deq: Fixed,
    wq: Fixed,
    bq: Fixed,
    wk: Fixed,
    bk: Fixed,
    cos: Rows,
    sin: Rows,
    eps: float,
    q: Rows,
    k: Rows,
    v: Rows,
    r: Rows,
    residual: Rows = None,
) -> None:
    summed = fp32(x) if residual is None else fp32(x) + fp32(residual)
    r[:] = summed
    units = (rms(summed, w, eps) + fp32(b)) * fp32(inv_scale) + fp32(offset)
    codes = to_int8(units)
    projected = fp32(pypto.matmul(codes, weight, DT_INT32) + qbias) * deq + nan_unless_finite(units)
    heads, kv_heads, width = q.shape[1], k.shape[1], k.shape[2]
    qkv = pypto.reshape(projected, [codes.shape[0], heads + 2 * kv_heads, width])
    finish_heads(qkv[:, :heads], wq, bq, cos, sin, eps, q)
    finish_heads(qkv[:, heads : heads + kv_heads], wk, bk, cos, sin, eps, k)
    v[:] = qkv[:, heads + kv_heads :]


def projected(arguments: Arguments, eps: float, kv_heads: int) -> tuple[torch.Tensor, ...]:
    """From the operator's tensors: `q`, `k` and `v` with their heads as a dim, and `r`."""
    x, residual, w, b, inv_scale, offset, weight, qbias, deq, wq, bq, wk, bk, cos, sin = arguments
    size = match(
        x=(x, "T H", FLOATS),
        residual=(residual, "T H", FLOATS),
        w=(w, "H", FLOATS),
        b=(b, "H", FLOATS),
        inv_scale=(inv_scale, "H", FLOATS),
        offset=(offset, "H", FLOATS),
        weight=(weight, "H C", INT8),
        qbias=(qbias, "C", (torch.int32,)),
        deq=(deq, "C", FP32),
        wq=(wq, "D", FLOATS),
        bq=(bq, "D", FLOATS),
        wk=(wk, "D", FLOATS),
        bk=(bk, "D", FLOATS),
        cos=(cos, "T 1 R", FLOATS),
        sin=(sin, "T 1 R", FLOATS),
    )
    require_shape(0 < 2 * size["R"] <= size["D"], "'cos' and 'sin' must have between 1 and D / 2 columns")
    heads = size["C"] // size["D"] - 2 * kv_heads
    require_shape(size["C"] % size["D"] == 0 and heads > 0, "'weight' must have (N + 2 * Nk) * D columns")
    require_groups(heads, kv_heads)
    q, k, v = (new_result(x, [size["T"], count, size["D"]]) for count in (heads, kv_heads, kv_heads))
    r = new_result(x, x.shape)
    project(x, *arguments[2:], float(eps), q, k, v, r, residual)
    return q, k, v, r


@pypto.custom_op("pypto_gym::attention_pre_quant")
def attention_pre_quant(
    x: torch.Tensor,
    residual: torch.Tensor | None,
    w: torch.Tensor,
    b: torch.Tensor,
    inv_scale: torch.Tensor,
    offset: torch.Tensor,
    weight: torch.Tensor,
    qbias: torch.Tensor,
    deq: torch.Tensor,
    wq: torch.Tensor,
    bq: torch.Tensor,
    wk: torch.Tensor,
    bk: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    eps: float = 1e-5,
    kv_heads: int = 1,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Makes queries, keys and values from `r = x + residual`.

    `(rms(r, w) + b) * inv_scale + offset` is rounded to int8 `codes`, and `[q|k|v] = (codes @ weight + qbias) * deq`.
    Each head of `q` becomes `rms(q, wq) + bq`, and likewise of `k`. Their first `2 * R` channels are then rotated, with
    channel `i` and channel `i + R` as a pair. A token with a NaN or an infinity to round gets NaN in `q`, `k` and `v`.

    Args:
        x: float [T, H].
        residual: float [T, H], or None.
        w, b, inv_scale, offset: float [H].
        weight: int8 [H, C], where `C = (N + 2 * Nk) * D`.
        qbias: int32 [C].
        deq: fp32 [C].
        wq, bq, wk, bk: float [D].
        cos, sin: float [T, 1, R].
        kv_heads: `Nk`.

    Returns:
        q: [T, N * D], in the dtype of `x`.
        k, v: [T, Nk * D], likewise.
        r: like `x`.
    """
    tensors = x, residual, w, b, inv_scale, offset, weight, qbias, deq, wq, bq, wk, bk, cos, sin
    q, k, v, r = projected(tensors, eps, kv_heads)
    return q.flatten(1), k.flatten(1), v.flatten(1), r


def reference(
    x: torch.Tensor,
    residual: torch.Tensor | None,
    w: torch.Tensor,
    b: torch.Tensor,
    inv_scale: torch.Tensor,
    offset: torch.Tensor,
    weight: torch.Tensor,
    qbias: torch.Tensor,
    deq: torch.Tensor,
    wq: torch.Tensor,
    bq: torch.Tensor,
    wk: torch.Tensor,
    bk: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    eps: float = 1e-5,
    kv_heads: int = 1,
) -> tuple[torch.Tensor, ...]:
    def finished(heads: torch.Tensor, gain: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        normed, rotary = formulas.rms(heads, gain, eps) + bias, 2 * cos.shape[-1]
        return torch.cat([formulas.rotate(normed[..., :rotary], cos, sin, "half"), normed[..., rotary:]], -1)

    r = x.float() if residual is None else x.float() + residual
    units = (formulas.rms(r, w, eps) + b) * inv_scale + offset
    codes = units.round().clamp(-128, 127) + formulas.nan_unless_finite(units)
    qkv = ((codes @ weight.float() + qbias) * deq).unflatten(1, (-1, len(wq)))
    q, k, v = qkv.tensor_split([-2 * kv_heads, -kv_heads], 1)
    return tuple(each.flatten(1).to(x.dtype) for each in (finished(q, wq, bq), finished(k, wk, bk), v, r))


def arguments(tokens: int, hidden: int = 203, heads: int = 6, kv_heads: int = 2, width: int = 20) -> Arguments:
    """The operator's tensors. A few codes are clamped."""
    columns = (heads + 2 * kv_heads) * width
    weight, scales = inputs.int8_weights(hidden, columns)
    norm = inputs.gain(hidden), inputs.normal(hidden) / 4
    quantisation = inputs.gain(hidden) * 32, inputs.normal(hidden) * 4
    projection = weight, torch.randint(-4000, 4000, [columns], dtype=torch.int32), scales / 32
    head_norms = inputs.gain(width), inputs.normal(width) / 4, inputs.gain(width), inputs.normal(width) / 4
    tables = (table[..., : width // 4].contiguous() for table in inputs.rotary_tables(tokens, 1, width=width // 2))
    return *inputs.normal(2, tokens, hidden), *norm, *quantisation, *projection, *head_norms, *tables


def example() -> Arguments:
    return *arguments(19), 1e-5, 2


def workload() -> Workload:
    tokens, hidden, columns = 32, 5120, 1792
    return Workload(
        arguments(tokens, hidden, 12, 1, 128), f"{tokens} tokens, {hidden} to {columns}", 2 * tokens * hidden * columns
    )


# An activation that lies halfway between two codes may go to either.
OPERATORS = [Operator("glm_v4_5", "attention_pre_quant", attention_pre_quant, reference, example, workload, 2e-3)]
