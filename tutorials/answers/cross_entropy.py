"""Shift by the maximum, as in softmax. The shift cancels between the two terms, and no probability is ever stored."""

import pypto
from pypto import DT_FP32, DYNAMIC, Tensor

Rows = Tensor([DYNAMIC, ...], DT_FP32)


@pypto.jit
def cross_entropy(logits: Rows, targets: Tensor([DYNAMIC, 1])) -> Tensor:
    row_max = pypto.amax(logits, -1, keepdim=True)
    row_sum = pypto.sum(pypto.exp(logits - row_max), -1, keepdim=True)
    return pypto.log(row_sum) - (pypto.gather(logits, 1, targets) - row_max)
