"""Linear layers. The kernels read their sizes at launch, so one compile serves all of a model's layers."""

from collections.abc import Sequence
from typing import Any

import pypto
from pypto import DT_BF16, DT_FP32, Tensor

from .annotations import Matrix, Rows, Vector
from .operands import LowRank, Operand, integer_codes, scaled, with_int8_rounded
from .tensors import fp32, plus

# From here, rounding scaled weights to BF16 repays its cost: on Zen 5 it saves 30% at 128 rows, and adds 40% at one.
_MANY_ROWS = 16


def _by_floats(x: Tensor, operand: Operand) -> Tensor:
    elements, scale = operand.data, operand.scale
    if scale is None:
        return pypto.matmul(x, elements.T, DT_FP32)
    if operand.group_size is None:
        return (fp32(x) @ fp32(elements.T)) * scale[:, 0]
    if x.dtype is DT_BF16 and x.shape[0] >= _MANY_ROWS:
        return pypto.matmul(x, pypto.cast(scaled(elements, scale, operand.group_size), DT_BF16), DT_FP32, b_trans=True)
    return pypto.matmul(fp32(x), scaled(elements, scale, operand.group_size), DT_FP32, b_trans=True)


def _by_low_rank(x: Tensor, update: LowRank) -> Tensor:
    down, up, bias, scale = update
    hidden = pypto.matmul(pypto.cast(x, down.dtype), down.T, DT_FP32)
    return plus(pypto.matmul(pypto.cast(hidden, up.dtype), up.T, DT_FP32), bias) * scale


def project_all(x: Tensor, operands: Sequence[Operand]) -> list[Tensor]:
    """The rows of `x` through each layer, with its bias, in FP32. If layers need `x` in int8, it is rounded once."""
    results, in_int8 = [], None
    for operand in map(with_int8_rounded, operands):
        codes = integer_codes(operand)
        if codes is None:
            y = _by_floats(x, operand)
        elif operand.order is not None:
            y = pypto.matmul(pypto.quantize_groups(pypto.index_select(x, 1, operand.order)), codes, b_trans=True)
        else:
            in_int8 = pypto.quantize_groups(x) if in_int8 is None else in_int8
            y = pypto.matmul(in_int8, codes, b_trans=True)
        results.append(plus(y, operand.bias, *(_by_low_rank(x, each) for each in operand.updates)))
    return results


def project(x: Tensor, weights: Operand | Tensor, bias: Tensor | None = None) -> Tensor:
    """In FP32. If `weights` is a plain tensor, it is [inputs, outputs]."""
    if isinstance(weights, Operand):
        return plus(project_all(x, [weights])[0], bias)
    return plus(pypto.matmul(x, weights, DT_FP32), bias)


@pypto.frontend.jit
def linear(x: Matrix, operand: Operand, residual: Matrix = None) -> Any:
    return pypto.cast(plus(project(x, operand), residual), x.dtype)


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
