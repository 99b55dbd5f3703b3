"""The gated MLP, which is also what an expert is: Shazeer, "GLU Variants Improve Transformer" (2020).

Weights are [inputs, outputs], and the helpers' results are FP32.
"""

from collections.abc import Sequence
from typing import Any

import pypto
from pypto import Tensor

from .annotations import Fixed, Matrix, Rows
from .linear import linear, project, project_all
from .norm import Norm, normed
from .operands import Operand
from .quantisation import int8_matmul, quantise_int8
from .tensors import fp32, halves


def glu(gate: Tensor, up: Tensor, activation: str = "silu") -> Tensor:
    """With "silu" it is SwiGLU, and with "gelu" or "gelu_tanh" GeGLU. The last choice is "sigmoid"."""
    if activation in ("gelu", "gelu_tanh"):
        return pypto.gelu(fp32(gate), approximate="tanh" if activation == "gelu_tanh" else "none") * fp32(up)
    return (pypto.sigmoid if activation == "sigmoid" else pypto.silu)(fp32(gate)) * fp32(up)


def swiglu(gate_up: Tensor) -> Tensor:
    """The gate is the first half."""
    return glu(*halves(gate_up))


def int8_mlp(x: Tensor, w13: Tensor, w2: Tensor, w13_scale: Tensor, w2_scale: Tensor) -> Tensor:
    hidden = swiglu(int8_matmul(*quantise_int8(x), w13, w13_scale))
    return int8_matmul(*quantise_int8(hidden), w2, w2_scale)


@pypto.frontend.jit
def apply_gate(gate: Matrix, up: Matrix, activation: str) -> Any:
    return pypto.cast(glu(gate, up, activation), up.dtype)


@pypto.frontend.jit
def project_glu(
    x: Rows, operands: Sequence[Operand], activation: str, norm: Norm | None = None, gain: Fixed = None
) -> Any:
    """The hidden units. `operands` has the gate's layer and the other, or one layer whose first half is the gate."""
    both = project_all(pypto.cast(normed(x, norm, gain), x.dtype), operands)
    gate, up = both if len(both) == 2 else halves(both[0])
    return pypto.cast(glu(gate, up, activation), x.dtype)


@pypto.frontend.jit
def glu_linear(both: Sequence[Rows], activation: str, operand: Operand, residual: Matrix = None) -> Any:
    """The last layer, from the results of the first ones. Its backward needs only those, and not the hidden units."""
    gate, up = both if len(both) == 2 else halves(both[0])
    return linear(pypto.cast(glu(gate, up, activation), up.dtype), operand, residual)


@pypto.frontend.jit
def gated_mlp(
    x: Rows, wg: Fixed, wu: Fixed, wd: Fixed, y: Rows, bg: Fixed = None, bu: Fixed = None, bd: Fixed = None
) -> None:
    y[:] = project(pypto.cast(glu(project(x, wg, bg), project(x, wu, bu)), x.dtype), wd, bd)
