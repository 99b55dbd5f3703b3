"""Linear layers. The kernels read their sizes at launch, so one compile serves all of a model's layers."""

from typing import Any

import pypto
from pypto import DT_FP32, Tensor

from .annotations import Matrix, Rows, Vector
from .tensors import fp32, plus


def project(x: Tensor, weights: Tensor, bias: Tensor | None = None, scale: Tensor | None = None) -> Tensor:
    """In FP32. `weights` is [inputs, outputs]. If it holds integers, `scale` has a factor for each output."""
    return plus(pypto.matmul(x, weights, DT_FP32) if scale is None else (fp32(x) @ fp32(weights)) * scale, bias)


@pypto.frontend.jit
def linear(x: Matrix, weight: Matrix, scale: Vector = None, bias: Vector = None, residual: Matrix = None) -> Any:
    """`weight` is [outputs, inputs], as in PyTorch."""
    return pypto.cast(plus(project(x, weight.T, bias, scale), residual), x.dtype)


@pypto.frontend.jit
def partial_linear(x: Matrix, weight: Matrix, scale: Vector = None) -> Any:
    """In FP32, for a sum over ranks."""
    return project(x, weight.T, scale=scale)


@pypto.frontend.jit
def add_up(
    part: Matrix, like: Matrix, bias: Vector = None, more: Matrix = None, gate: Rows = None, residual: Matrix = None
) -> Any:
    """`part + bias + sigmoid(gate) * more + residual`, in the dtype of `like`."""
    if gate is not None:
        more = fp32(more) * pypto.sigmoid(fp32(gate))
    return pypto.cast(plus(part, bias, more, residual), like.dtype)
