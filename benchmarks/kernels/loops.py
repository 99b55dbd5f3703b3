"""Kernels whose loops accumulate, and those that they are compared with."""

from typing import Any

import pypto
from pypto import DT_FP32, DYNAMIC, Tensor

Rows: Any = Tensor([DYNAMIC, ...])
Matrix: Any = Tensor([DYNAMIC, DYNAMIC])


@pypto.frontend.jit
def sum_of_tanh(x: Rows) -> Tensor:
    total = pypto.zeros(x.shape[1])
    for row in pypto.loop(0, x.shape[0], 16):
        total += pypto.sum(pypto.tanh(x[row : row + 16]), 0)
    return total


@pypto.frontend.jit
def sums_of_tanh(x: Rows, y: Rows) -> None:
    for part in pypto.loop(y.shape[0]):
        y[part] = pypto.sum(pypto.tanh(x[part * 16 : part * 16 + 16]), 0)


@pypto.frontend.jit
def sums_by_label(x: Rows, labels: Rows) -> Tensor:
    sums = pypto.zeros(100, x.shape[1])
    for row in pypto.loop(0, x.shape[0], 64):
        pypto.index_add_(sums, 0, labels[row : row + 64], x[row : row + 64])
    return sums


@pypto.frontend.jit
def histogram(weights: Rows, bins: Rows) -> Tensor:
    return pypto.index_add_(pypto.zeros(1000), 0, bins, weights)


@pypto.frontend.jit
def matmul(a: Matrix, b: Matrix) -> Tensor:
    return pypto.matmul(a, b, DT_FP32)


@pypto.frontend.jit
def matmul_by_slices(a: Matrix, b: Matrix) -> Tensor:
    acc = pypto.zeros(a.shape[0], b.shape[1])
    for k in pypto.loop(0, a.shape[1], 64):
        acc = acc + pypto.matmul(a[:, k : k + 64], b[k : k + 64], DT_FP32)
    return acc


@pypto.frontend.jit
def matmul_by_tiles(a: Matrix, b: Matrix) -> Tensor:
    """As it is written for an NPU."""
    c = pypto.tensor([a.shape[0], b.shape[1]], DT_FP32)
    for row in pypto.loop(0, a.shape[0], 256):
        acc = pypto.tensor([256, b.shape[1]], DT_FP32)
        for k in pypto.loop(0, a.shape[1], 64):
            part = pypto.matmul(a[row : row + 256, k : k + 64], b[k : k + 64], DT_FP32)
            if pypto.is_loop_begin(k):
                acc[:] = part
            else:
                acc[:] = acc + part
        c[row:, 0:] = acc
    return c


@pypto.frontend.jit
def pick(logits: Matrix, rows: Rows, labels: Rows) -> Any:
    return logits[rows, labels]


@pypto.frontend.jit
def rebinding_index_add(y: Rows, positions: Rows, x: Rows) -> Any:
    for row in pypto.loop(0, x.shape[0], 16):
        y = pypto.index_add(y, 0, positions[row : row + 16], x[row : row + 16])
    return y
