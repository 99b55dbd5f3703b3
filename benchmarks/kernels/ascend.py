"""Kernels for the workloads whose times on Ascend chips are published."""

import pypto
from pypto import DT_FP16, DT_FP32, Tensor

ROWS, KEYS = 128, 1024


@pypto.frontend.jit
def gemm(a: Tensor, b: Tensor, c: Tensor) -> None:
    c[:] = pypto.matmul(a, b, DT_FP32)


@pypto.frontend.jit
def attention(q: Tensor, k: Tensor, v: Tensor, out: Tensor) -> None:
    length, width = q.shape
    for row in pypto.loop(0, length, ROWS):
        peak = pypto.full([ROWS, 1], -1e30, DT_FP32)
        total, mixed = pypto.zeros(ROWS, 1), pypto.zeros(ROWS, width)
        for key in pypto.loop(0, length, KEYS):
            scores = pypto.matmul(q[row : row + ROWS], k[key : key + KEYS], DT_FP32, b_trans=True)
            higher = pypto.maximum(peak, pypto.amax(scores, -1, keepdim=True))
            weights, fade = pypto.exp((scores - higher) * width**-0.5), pypto.exp((peak - higher) * width**-0.5)
            total[:] = total * fade + pypto.sum(weights, -1, keepdim=True)
            peak[:] = higher
            mixed[:] = mixed * fade + pypto.matmul(pypto.cast(weights, DT_FP16), v[key : key + KEYS], DT_FP32)
        out[row:] = pypto.cast(mixed / total, DT_FP16)
