"""Forward kernels as a user would write them, and hand-written backward kernels to compare the derived ones with."""

from typing import Any

import pypto
from pypto import DT_FP32, Tensor
from pypto._algorithms.flash_attention import dense_batch
from pypto_gym._kernels.annotations import Batches, Fixed, Heads, Rows
from pypto_gym._kernels.tensors import fp32

EPSILON = 1e-6
QUERIES, KEYS = 96, 256
CHANNELS = 128


def _inverse_rms(x: Tensor) -> Tensor:
    return pypto.rsqrt(pypto.sum(x * x, -1, keepdim=True) / x.shape[-1] + EPSILON)


@pypto.jit
def rms_norm(x: Rows, gain: Fixed) -> Tensor:
    wide = fp32(x)
    return pypto.cast(wide * _inverse_rms(wide) * fp32(gain), x.dtype)


@pypto.jit
def rms_norm_backward(x: Rows, gain: Fixed, grad_out: Rows) -> tuple[Tensor, Tensor]:
    grad_x, grad_gain = pypto.tensor(x.shape, x.dtype), pypto.zeros(x.shape[1])
    for row in pypto.loop(0, x.shape[0], 4):
        rows, grad = fp32(x[row : row + 4]), fp32(grad_out[row : row + 4])
        scale = _inverse_rms(rows)
        projection = pypto.sum(grad * fp32(gain) * rows, -1, keepdim=True) * scale * scale / x.shape[1]
        grad_x[row:] = (grad * fp32(gain) - rows * projection) * scale
        grad_gain += pypto.sum(grad * rows * scale, 0)
    return grad_x, pypto.cast(grad_gain, gain.dtype)


@pypto.jit
def softmax(x: Rows) -> Tensor:
    weights = pypto.exp(fp32(x) - pypto.amax(fp32(x), -1, keepdim=True))
    return pypto.cast(weights / pypto.sum(weights, -1, keepdim=True), x.dtype)


@pypto.jit
def softmax_backward(y: Rows, grad_out: Rows) -> Tensor:
    weights, grad = fp32(y), fp32(grad_out)
    return pypto.cast(weights * (grad - pypto.sum(grad * weights, -1, keepdim=True)), y.dtype)


@pypto.jit
def swiglu(gate: Rows, up: Rows) -> Tensor:
    return pypto.cast(fp32(gate) * pypto.sigmoid(fp32(gate)) * fp32(up), gate.dtype)


@pypto.jit
def swiglu_backward(gate: Rows, up: Rows, grad_out: Rows, grad_gate: Rows, grad_up: Rows) -> None:
    sigmoid = pypto.sigmoid(fp32(gate))
    grad = fp32(grad_out) * sigmoid
    grad_gate[:] = grad * fp32(up) * (1.0 + fp32(gate) * (1.0 - sigmoid))
    grad_up[:] = grad * fp32(gate)


@pypto.jit
def rope(x: Rows, cos: Rows, sin: Rows) -> Tensor:
    """`x` is [tokens, heads, width], and `cos` and `sin` are [tokens, 1, width]."""
    wide, half = fp32(x), x.shape[-1] // 2
    rotated = pypto.concat([-wide[..., half:], wide[..., :half]], -1)
    return pypto.cast(wide * fp32(cos) + rotated * fp32(sin), x.dtype)


@pypto.jit
def rope_backward(cos: Rows, sin: Rows, grad_out: Rows, grad_x: Rows) -> None:
    half = grad_out.shape[-1] // 2
    first, second = fp32(grad_out[..., :half]), fp32(grad_out[..., half:])
    grad_x[..., :half] = first * fp32(cos[..., :half]) + second * fp32(sin[..., half:])
    grad_x[..., half:] = second * fp32(cos[..., half:]) - first * fp32(sin[..., :half])


@pypto.jit
def causal_attention(q: Heads, k: Heads, v: Heads) -> Tensor:
    """The keys stream past an online softmax. Each head of them serves several adjacent heads of queries."""
    batch, heads, length, width = q.shape
    group = heads // k.shape[1]
    out = pypto.tensor(q.shape, q.dtype)
    for sequence in pypto.loop(batch):
        for kv_head in pypto.loop(k.shape[1]):
            for member in pypto.loop(group):
                head = kv_head * group + member
                for row in pypto.loop(0, length, QUERIES):
                    queries = q[sequence, head, row : row + QUERIES]
                    row_max = pypto.full([QUERIES, 1], float("-inf"), DT_FP32)
                    row_sum, acc = pypto.zeros(QUERIES, 1), pypto.zeros(QUERIES, width)
                    end = min(row + QUERIES, length)
                    for column in pypto.loop(0, end, KEYS):
                        keys, values = (each[sequence, kv_head, :end][column : column + KEYS] for each in (k, v))
                        scores = pypto.matmul(queries, keys.T, DT_FP32) * width**-0.5
                        is_seen = pypto.arange(KEYS) + column <= pypto.arange(QUERIES)[:, None] + row
                        scores = pypto.where(is_seen, scores, float("-inf"))
                        new_max = pypto.maximum(row_max, pypto.amax(scores, -1, keepdim=True))
                        weights, rescale = pypto.exp(scores - new_max), pypto.exp(row_max - new_max)
                        row_sum = row_sum * rescale + pypto.sum(weights, -1, keepdim=True)
                        acc = acc * rescale + pypto.matmul(pypto.cast(weights, v.dtype), values, DT_FP32)
                        row_max = new_max
                    out[sequence, head, row:] = acc / row_sum
    return out


@pypto.jit
def flash_attention(q: Heads, k: Heads, v: Heads, out: Heads, row_max: Heads, row_sum: Heads) -> None:
    dense_batch(q, k, v, q.shape[-1] ** -0.5, True, None).forward(out, row_max, row_sum)


@pypto.jit
def flash_attention_backward(
    q: Heads, k: Heads, v: Heads, out: Heads, row_max: Heads, row_sum: Heads, grad_out: Heads
) -> Any:
    grads = [pypto.tensor(each.shape, each.dtype) for each in (q, k, v)]
    dense_batch(q, k, v, q.shape[-1] ** -0.5, True, None).backward(grad_out, out, row_max, row_sum, *grads)
    return tuple(grads)


@pypto.jit
def selective_scan(x: Batches, dt: Batches, a: Fixed, b: Batches, c: Batches) -> Tensor:
    """Gu and Dao, "Mamba" (2023). `x` and `dt` are [batch, time, channel], and `b` and `c` are [batch, time, state]."""
    y = pypto.tensor(x.shape, x.dtype)
    for sequence in pypto.loop(x.shape[0]):
        for first in pypto.loop(0, x.shape[2], CHANNELS):
            channels = slice(first, first + CHANNELS)
            rates = a[channels]
            state = pypto.zeros(*rates.shape)
            for time in pypto.loop(x.shape[1]):
                step = dt[sequence, time, channels][:, None]
                written = step * x[sequence, time, channels][:, None] * b[sequence, time]
                state = state * pypto.exp(step * rates) + written
                y[sequence, time, first:] = pypto.sum(state * c[sequence, time], -1)
    return y
