"""Slice the caches, and do not mask them: a weight of 0 times NaN is still NaN. A read sees the writes above it."""

import math

import pypto
from pypto import DT_FP32, DYNAMIC, Tensor

Rows = Tensor([DYNAMIC, ...], DT_FP32)


@pypto.jit
def decode(q: Tensor, k: Tensor, v: Tensor, keys: Rows, values: Rows, position: pypto.SymbolicScalar) -> Tensor:
    keys[position:] = k
    values[position:] = v
    scores = q @ keys[: position + 1].T / math.sqrt(q.shape[-1])
    return pypto.softmax(scores, -1) @ values[: position + 1]
