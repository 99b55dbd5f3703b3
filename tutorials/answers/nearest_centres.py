"""A matmul with a reduction as its epilogue. |p|² is the same for all of a point's centres, so it can be left out."""

import pypto
from pypto import DT_FP32, DYNAMIC, Tensor

Rows = Tensor([DYNAMIC, ...], DT_FP32)


@pypto.jit
def nearest(points: Rows, centres: Tensor) -> Tensor:
    products = pypto.matmul(points, centres, DT_FP32, b_trans=True)
    return pypto.argmin(pypto.sum(centres * centres, -1) - 2 * products, -1)
