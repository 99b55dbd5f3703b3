"""Matmuls. What is added to one is added before it is rounded."""

from __future__ import annotations

import torch

from pypto._ops import binary, layout, matrix
from pypto._ops.core import Operand, Tensor, as_tensor, is_constant, is_float
from pypto._types import DT_INT32

from .table import Kind, NotLowered, lowers

aten = torch.ops.aten


@lowers(Kind.MATMUL, aten.mm.default, aten.bmm.default, aten.mv.default)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    if input.dtype is not mat2.dtype:
        raise NotLowered("the operands of a matmul must have one dtype")
    return matrix.matmul(input, mat2)


@lowers(Kind.MATMUL, aten._int_mm.default)
def int_mm(input: Tensor, mat2: Tensor) -> Tensor:
    return matrix.matmul(input, mat2, DT_INT32)


@lowers(Kind.MATMUL, aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    if input.dtype is not mat1.dtype:
        raise NotLowered("the operands of a matmul must have one dtype")
    if not is_float(input):
        alpha, beta = (int(each) if isinstance(each, float) else each for each in (alpha, beta))
    product = as_tensor(binary.scaled(mm(mat1, mat2), alpha))
    if is_constant(beta, 0):
        return product
    addend = binary.scaled(input, beta)
    # With a beta of 0, even a NaN in the input is ignored.
    return product + (addend if isinstance(beta, int | float) else binary.where(beta != 0, addend, 0))


@lowers(Kind.MATMUL, aten.addbmm.default)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, **factors: Operand) -> Tensor:
    """The batch becomes part of K."""
    (batches, rows, depth), columns = batch1.shape, batch2.shape[-1]
    left = layout.reshape(layout.transpose(batch1, 0, 1), [rows, batches * depth])
    return addmm(input, left, layout.reshape(batch2, [batches * depth, columns]), **factors)


@lowers(Kind.MATMUL, aten.linalg_solve_triangular.default)
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    return matrix.solve_triangular(A, B, upper=upper, left=left, unitriangular=unitriangular)
