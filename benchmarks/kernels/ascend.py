"""Kernels for the workloads whose times on Ascend chips are published.

They calibrate the cost model, which needs no PyTorch, so they do not import the library's kernels.
"""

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
        row_max = pypto.full([ROWS, 1], -1e30, DT_FP32)
        row_sum, acc = pypto.zeros(ROWS, 1), pypto.zeros(ROWS, width)
        for key in pypto.loop(0, length, KEYS):
            scores = pypto.matmul(q[row : row + ROWS], k[key : key + KEYS], DT_FP32, b_trans=True)
            new_max = pypto.maximum(row_max, pypto.amax(scores, -1, keepdim=True))
            weights, rescale = pypto.exp((scores - new_max) * width**-0.5), pypto.exp((row_max - new_max) * width**-0.5)
            row_sum[:] = row_sum * rescale + pypto.sum(weights, -1, keepdim=True)
            row_max[:] = new_max
            acc[:] = acc * rescale + pypto.matmul(pypto.cast(weights, DT_FP16), v[key : key + KEYS], DT_FP32)
        out[row:] = pypto.cast(acc / row_sum, DT_FP16)
