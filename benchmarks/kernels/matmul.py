"""Matmuls, alone and after a norm."""

import pypto
from pypto import DT_FP32, DYNAMIC, Tensor


@pypto.frontend.jit
def matmul(x: Tensor([DYNAMIC, ...]), weights: Tensor([...]), y: Tensor([DYNAMIC, ...])) -> None:
    """`weights` is [..., inputs, outputs]."""
    y[:] = pypto.matmul(x, weights, y.dtype)


@pypto.frontend.jit
def linear(x: Tensor([DYNAMIC, ...]), weights: Tensor([...]), y: Tensor([DYNAMIC, ...])) -> None:
    """`weights` is [..., outputs, inputs], as in PyTorch's models."""
    y[:] = pypto.matmul(x, weights, y.dtype, b_trans=True)


def normed_linear(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    normed = x * pypto.rsqrt(pypto.mean(x * x, -1, keepdim=True) + 1e-6)
    return pypto.add(pypto.matmul(normed, weights, DT_FP32, b_trans=True), bias)


@pypto.frontend.jit
def layer(x: Tensor([DYNAMIC, ...]), weights: Tensor([...]), bias: Tensor([...]), y: Tensor([DYNAMIC, ...])) -> None:
    y[:] = normed_linear(x, weights, bias)


@pypto.frontend.jit
def layer_by_rows(
    x: Tensor([DYNAMIC, ...]), weights: Tensor([...]), bias: Tensor([...]), y: Tensor([DYNAMIC, ...])
) -> None:
    """Four rows at a time, in the style of a kernel written for an NPU."""
    for row in pypto.loop(0, x.shape[0], 4):
        y[row:, :] = normed_linear(x[row : row + 4], weights, bias)
