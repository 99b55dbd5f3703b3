"""Kernels that several of the Ascend tests compile."""

import pypto

Rows = pypto.Tensor([pypto.DYNAMIC, ...])


@pypto.frontend.jit
def softmax(x: Rows):
    weights = pypto.exp(x - pypto.amax(x, -1, keepdim=True))
    return weights / pypto.sum(weights, -1, keepdim=True)


@pypto.frontend.jit
def gemm(a, b, c):
    c[:] = pypto.matmul(a, b, pypto.DT_FP32)


@pypto.frontend.jit
def layer(x: Rows, weights, scale: float):
    return pypto.relu(pypto.matmul(x, weights, pypto.DT_FP32)) * scale


@pypto.frontend.jit
def lookup(table, ids: Rows):
    return pypto.index_select(table, 0, ids) + 1.0
