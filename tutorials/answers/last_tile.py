"""`shape` is 16 even for the last tile. `valid_shape` counts its real rows, as `pypto.mean` would."""

import pypto
from pypto import DT_FP32, DYNAMIC, Tensor

Rows = Tensor([DYNAMIC, ...], DT_FP32)


@pypto.jit
def pool(x: Rows, y: Rows) -> None:
    for top in pypto.loop(0, x.shape[0], 16):
        tile = x[top : top + 16]
        y[top // 16] = pypto.sum(tile, 0) / tile.valid_shape[0]
