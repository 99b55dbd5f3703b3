"""A language model's head with its cross-entropy, for a tile of rows: Hsu et al., "Liger Kernel" (2024).

The logits are `factor * z`, or with a soft cap `cap * tanh(factor * z)`, where `z` is what the head gives.
"""

from typing import Any

import pypto
from pypto import DT_FP32, Tensor

from .annotations import Matrix, Vector
from .linear import project
from .operands import Operand
from .tensors import fp32


def _logits(x: Tensor, operand: Operand, factor: float, cap: float | None) -> Tensor:
    scaled = project(x, operand) * factor
    return scaled if cap is None else pypto.tanh(scaled) * cap


def _log_sum_exp(logits: Tensor) -> Tensor:
    row_max = pypto.amax(logits, -1, keepdim=True)
    return row_max + pypto.log(pypto.sum(pypto.exp(logits - row_max), -1, keepdim=True))


@pypto.frontend.jit
def token_losses(x: Matrix, operand: Operand, labels: Vector, factor: float, cap: float | None) -> Any:
    logits = _logits(x, operand, factor, cap)
    return _log_sum_exp(logits) - pypto.gather(logits, 1, labels[:, None])


@pypto.frontend.jit
def token_losses_with_gradients(
    x: Matrix,
    operand: Operand,
    labels: Vector,
    factor: float,
    cap: float | None,
    gain: float,
    grad_x: Matrix = None,
    grad_weight: Matrix = None,
    grad_bias: Vector = None,
) -> Any:
    """For a head of plain floats. It writes `grad_x`, and adds to the other two.

    They are the gradients of the losses' sum, times `gain / (factor * cap)`.
    """
    logits = _logits(x, operand, factor, cap)
    log_sum = _log_sum_exp(logits)
    losses = log_sum - pypto.gather(logits, 1, labels[:, None])
    is_label = pypto.arange(logits.shape[1])[None, :] == labels[:, None]
    grad_logits = (pypto.exp(logits - log_sum) - fp32(is_label)) * gain
    if cap is not None:
        grad_logits = grad_logits * (1 - (logits * (1 / cap)) ** 2)
    grad_logits = pypto.cast(grad_logits, x.dtype)
    if grad_x is not None:
        grad_x[:] = pypto.matmul(grad_logits, operand.data, DT_FP32)
    if grad_weight is not None:
        grad_weight += pypto.matmul(grad_logits.T, x, DT_FP32)
    if grad_bias is not None:
        grad_bias += pypto.sum(fp32(grad_logits), 0)
    return losses
