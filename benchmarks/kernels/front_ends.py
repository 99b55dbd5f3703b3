"""One RMSNorm, with a run-time width and epsilon, as a kernel and as an operator class. rms_norm.cpp has it in C++."""

from typing import Any

import pyasc
import pypto
from pypto import DT_BF16, DYNAMIC, Tensor


@pypto.frontend.jit
def rms_norm(x: Tensor([DYNAMIC, DYNAMIC], DT_BF16), weight: Tensor([DYNAMIC], DT_BF16), epsilon: float) -> Any:
    return x * pypto.rsqrt(pypto.mean(x * x, -1, keepdim=True) + epsilon) * weight


@pyasc.Operator.register("RMSNorm")
class RmsNorm:
    def forward(self, x: pyasc.Tensor, weight: pyasc.Tensor, epsilon: float) -> pyasc.Tensor:
        return x * ((x * x).mean(-1, keepdim=True) + epsilon).rsqrt() * weight
