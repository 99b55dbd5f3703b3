"""Kernels that several of the export tests save."""

import pypto
from pypto import DYNAMIC, SymbolicScalar, Tensor

Rows = Tensor([DYNAMIC, ...])
Matrix = Tensor([DYNAMIC, DYNAMIC])


@pypto.frontend.jit
def softmax(x: Rows):
    weights = pypto.exp(x - pypto.amax(x, -1, keepdim=True))
    return weights / pypto.sum(weights, -1, keepdim=True)


@pypto.frontend.jit
def axpy(x: Matrix, y: Matrix, out: Matrix, factor: float = 2.0):
    out[:] = x * factor + y


@pypto.frontend.jit
def lookup(table: Matrix, ids: Rows, count: SymbolicScalar, negated=False):
    rows = pypto.index_select(table, 0, ids[:count])
    return {"rows": -rows if negated else rows, "more": (pypto.sum(rows, 1), "text", 0.5)}


@pypto.frontend.jit
def paged_decode(q: Rows, k: Rows, v: Rows, pages: Matrix, lengths: Rows, y: Rows):
    """`q` and `y` are [batch, heads, width], and the caches are [page, position, heads, width]."""
    _, page_size, kv_heads, width = k.shape
    for sequence in pypto.loop(q.shape[0]):
        length = lengths[sequence]
        keys, values = pypto.zeros(length, kv_heads, width), pypto.zeros(length, kv_heads, width)
        for position in pypto.loop(0, length, page_size):
            page = pages[sequence, position // page_size]
            keys[position:], values[position:] = k[page], v[page]
        scores = pypto.reshape(q[sequence], [kv_heads, -1, width]) @ pypto.permute(keys, [1, 2, 0])
        y[sequence] = pypto.reshape(softmax(scores * width**-0.5) @ pypto.transpose(values, 0, 1), q.shape[1:])
