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
