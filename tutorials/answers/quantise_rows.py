"""A reduction, broadcast back over its row. A plain cast to an integer truncates, so round first."""

import pypto
from pypto import DT_FP32, DT_INT8, DYNAMIC, Tensor

Rows = Tensor([DYNAMIC, ...], DT_FP32)


@pypto.jit
def quantise(x: Rows) -> tuple[Tensor, Tensor]:
    scale = pypto.amax(pypto.abs(x), -1, keepdim=True) / 127
    steps = pypto.where(scale > 0, x / scale, 0)  # Otherwise a row of zeros is 0 / 0.
    return pypto.cast(pypto.round(steps), DT_INT8), scale
