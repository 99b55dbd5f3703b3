"""A bare `Tensor` has static dims, and an `int` is a constant. `DYNAMIC` and `SymbolicScalar` are read at launch."""

import pypto
from pypto import DYNAMIC, Tensor

recordings = []


@pypto.jit
def shift(x: Tensor([DYNAMIC]), position: pypto.SymbolicScalar) -> Tensor:
    recordings.append(x.dtype)
    return x + position
