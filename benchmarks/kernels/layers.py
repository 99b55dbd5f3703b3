"""Steps of a transformer's layer, made of the tile code that `patch` and the operators run."""

import pypto
from pypto_gym._kernels.annotations import Fixed, Rows
from pypto_gym._kernels.mlp import gated_mlp, glu
from pypto_gym._kernels.norm import rms
from pypto_gym._kernels.quantisation import quantise_int8
from pypto_gym._kernels.rope import rotate_half
from pypto_gym._kernels.tensors import fp32


@pypto.frontend.jit
def add_rms_norm(x: Rows, residual: Rows, gain: Fixed, y: Rows) -> None:
    y[:] = rms(fp32(x) + fp32(residual), gain, 1e-6)


@pypto.frontend.jit
def swiglu(gate: Rows, up: Rows, y: Rows) -> None:
    y[:] = glu(gate, up)


@pypto.frontend.jit
def rms_norm_rope(x: Rows, gain: Fixed, cos: Rows, sin: Rows, y: Rows) -> None:
    """`x` is [tokens, heads, width]; `cos` and `sin` are [tokens, 1, width]."""
    y[:] = rotate_half(rms(x, gain, 1e-6), cos, sin)


@pypto.frontend.jit
def quantise_rows(x: Rows, codes: Rows, scales: Rows) -> None:
    codes[:], scales[:] = quantise_int8(x)


@pypto.frontend.jit
def feed_forward(x: Rows, gate: Fixed, up: Fixed, down: Fixed, y: Rows) -> None:
    """The weights are [outputs, inputs]."""
    gated_mlp(x, gate.T, up.T, down.T, y)
