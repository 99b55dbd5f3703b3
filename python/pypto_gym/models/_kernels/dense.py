"""Linear layers, norms and gates. Their sizes are read at launch, so one compile serves all of a model's layers."""

from typing import Any

import pypto
from pypto import DT_FP32, DYNAMIC, Tensor

from ..._tiles.annotations import Fixed, Rows
from ..._tiles.numbers import quantise_int8, rms, wide

Vector: Any = Tensor([DYNAMIC])
Matrix: Any = Tensor([DYNAMIC, DYNAMIC])


def activated(x: Tensor, activation: str) -> Tensor:
    if activation == "gelu":
        return pypto.gelu(wide(x))
    if activation == "gelu_tanh":
        return pypto.gelu(wide(x), approximate="tanh")
    return pypto.sigmoid(wide(x)) if activation == "sigmoid" else pypto.silu(wide(x))


def project(x: Tensor, weight: Tensor, scale: Tensor | None = None) -> Tensor:
    """`weight` is [outputs, inputs]. If it holds integers, `scale` has a factor for each output."""
    if scale is None:
        return pypto.matmul(x, weight.T, DT_FP32)
    return (wide(x) @ wide(weight.T)) * scale


def plus(total: Tensor, *terms: Tensor | None) -> Tensor:
    return sum((wide(term) for term in terms if term is not None), total)


@pypto.frontend.jit
def linear(x: Matrix, weight: Matrix, scale: Vector = None, bias: Vector = None, residual: Matrix = None) -> Any:
    return pypto.cast(plus(project(x, weight, scale), bias, residual), x.dtype)


@pypto.frontend.jit
def wide_linear(x: Matrix, weight: Matrix, scale: Vector = None) -> Any:
    return project(x, weight, scale)


@pypto.frontend.jit
def add_up(
    part: Matrix, like: Matrix, bias: Vector = None, more: Matrix = None, gate: Rows = None, residual: Matrix = None
) -> Any:
    """`part + bias + sigmoid(gate) * more + residual`, in the dtype of `like`."""
    if gate is not None:
        more = wide(more) * pypto.sigmoid(wide(gate))
    return pypto.cast(plus(part, bias, more, residual), like.dtype)


@pypto.frontend.jit
def gated(gate: Matrix, x: Matrix, activation: str) -> Any:
    return pypto.cast(activated(gate, activation) * wide(x), x.dtype)


def normed(x: Tensor, gain: Tensor | None, offset: float, eps: Any) -> Tensor:
    return rms(x, gain if gain is None or offset == 0 else wide(gain) + offset, eps)


@pypto.frontend.jit
def norm(x: Rows, eps: float, offset: float, gain: Fixed = None, residual: Rows = None, factor: Fixed = None) -> Any:
    """`factor * (rms(x) * (offset + gain) + residual)`"""
    y = plus(normed(x, gain, offset, eps), residual)
    return pypto.cast(y if factor is None else y * wide(factor), x.dtype)


@pypto.frontend.jit
def gated_norm(x: Rows, gate: Rows, gain: Fixed, eps: float) -> Any:
    return pypto.cast(rms(x, gain, eps) * pypto.silu(wide(gate)), x.dtype)


@pypto.frontend.jit
def quantise(weight: Matrix) -> Any:
    codes, scale = quantise_int8(weight)
    return codes, scale[:, 0]
