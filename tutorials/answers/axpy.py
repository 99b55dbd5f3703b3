"""`y[:] =` writes the caller's tensor, and so would `y += a * x`. The right side is read before anything is written."""

import pypto
from pypto import DT_FP32, DYNAMIC, Tensor


@pypto.jit
def axpy(a: float, x: Tensor([DYNAMIC], DT_FP32), y: Tensor([DYNAMIC], DT_FP32)) -> None:
    y[:] = a * x + y
