"""The sum is stored and used again while its tile is at hand. Epsilon keeps a row of zeros from giving NaN."""

import pypto
from pypto import DT_FP32, DYNAMIC, Tensor

Rows = Tensor([DYNAMIC, ...], DT_FP32)


@pypto.jit
def add_rms_norm(x: Rows, residual: Rows, weight: Tensor) -> Tensor:
    summed = x + residual
    residual[:] = summed
    return summed * pypto.rsqrt(pypto.mean(summed * summed, -1, keepdim=True) + 1e-6) * weight
