"""Linear layers. The kernels read their sizes at launch, so one compile serves all of a model's layers."""

from collections.abc import Sequence
from typing import Any

import pypto
from pypto import DT_BF16, DT_FP32, Packed, Quantized, Tensor
from pypto._ops.gradients import with_gradient_of

from .annotations import Fixed, Matrix, Rows, Vector
from .norm import Norm, normed
from .operands import LowRank, Operand, integer_codes, scaled, with_int8_rounded
from .tensors import fp32, plus

# From here, rounding scaled weights to BF16 repays its cost: on Zen 5 it saves 30% at 128 rows, and adds 40% at one.
_MANY_ROWS = 16


def _by_floats(x: Tensor, operand: Operand) -> Tensor:
    elements, scale = operand.data, operand.scale
    if scale is None:
        return pypto.matmul(x, pypto.cast(elements, x.dtype).T, DT_FP32)
    if operand.group_size is None:
        return (fp32(x) @ fp32(elements.T)) * scale[:, 0]
    if x.dtype is DT_BF16 and x.shape[0] >= _MANY_ROWS:
        return pypto.matmul(x, pypto.cast(scaled(elements, scale, operand.group_size), DT_BF16), DT_FP32, b_trans=True)
    return pypto.matmul(fp32(x), scaled(elements, scale, operand.group_size), DT_FP32, b_trans=True)


def _by_codes(x: Tensor, in_int8: Quantized, codes: Packed | Quantized) -> Tensor:
    """The gradient passes straight through the rounding of `x`, and its matmul takes operands in the dtype of `x`."""
    exact = pypto.matmul(x, pypto.cast(codes.dequantize(), x.dtype), DT_FP32, b_trans=True)
    return with_gradient_of(pypto.matmul(in_int8, codes, b_trans=True), exact)


def _by_low_rank(x: Tensor, update: LowRank) -> Tensor:
    down, up, bias, scale, kept, boost = update
    x = pypto.cast(x if kept is None else pypto.where(kept, x, 0.0), down.dtype)
    hidden = pypto.matmul(x, down.T, DT_FP32)
    hidden = hidden if kept is None else hidden * boost
    return plus(pypto.matmul(pypto.cast(hidden, up.dtype), up.T, DT_FP32), bias) * scale


def project_all(x: Tensor, operands: Sequence[Operand]) -> list[Tensor]:
    """The rows of `x` through each layer, with its bias, in FP32.

    Weights of floats are rounded to the dtype of `x`. If layers need `x` in int8, it is rounded once.
    """
    results, in_int8 = [], None
    for operand in map(with_int8_rounded, operands):
        codes = integer_codes(operand)
        if codes is None:
            y = _by_floats(x, operand)
        elif operand.order is not None:
            ordered = pypto.index_select(x, 1, operand.order)
            y = _by_codes(ordered, pypto.quantize_groups(ordered), codes)
        else:
            in_int8 = pypto.quantize_groups(x) if in_int8 is None else in_int8
            y = _by_codes(x, in_int8, codes)
        results.append(plus(y, operand.bias, *(_by_low_rank(x, each) for each in operand.updates)))
    return results


def project(x: Tensor, weights: Operand | Tensor, bias: Tensor | None = None) -> Tensor:
    """In FP32. If `weights` is a plain tensor, it is [inputs, outputs]."""
    if isinstance(weights, Operand):
        return plus(project_all(x, [weights])[0], bias)
    return plus(pypto.matmul(x, weights, DT_FP32), bias)


@pypto.frontend.jit
def linear(x: Matrix, operand: Operand, residual: Matrix = None) -> Any:
    """The result has the dtype of the residual, if there is one."""
    return pypto.cast(plus(project(x, operand), residual), (x if residual is None else residual).dtype)


@pypto.frontend.jit
def linears(
    x: Rows, operands: Sequence[Operand], norm: Norm | None = None, gain: Fixed = None, dtype: Any = None
) -> Any:
    """Several layers of one normed input. Their operands and results are in `dtype`, or else in that of `x`."""
    dtype = dtype or x.dtype
    return [pypto.cast(y, dtype) for y in project_all(pypto.cast(normed(x, norm, gain), dtype), operands)]


@pypto.frontend.jit
def partial_linear(x: Matrix, operand: Operand) -> Any:
    """In FP32, for a sum over ranks."""
    return project(x, operand)


@pypto.frontend.jit
def add_up(
    part: Matrix, like: Matrix, bias: Vector = None, more: Matrix = None, gate: Rows = None, residual: Matrix = None
) -> Any:
    """`part + bias + sigmoid(gate) * more + residual`, in the dtype of `like`."""
    if gate is not None:
        more = fp32(more) * pypto.sigmoid(fp32(gate))
    return pypto.cast(plus(part, bias, more, residual), like.dtype)
