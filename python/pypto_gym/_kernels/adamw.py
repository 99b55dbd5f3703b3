"""AdamW: Loshchilov and Hutter, "Decoupled Weight Decay Regularization" (2019)."""

import functools
from collections.abc import Sequence
from typing import Any

import pypto
from pypto import DT_DOUBLE, DYNAMIC, Tensor

from .tensors import fp32


def coefficients(
    step: Any, lr: float, beta1: float, beta2: float, eps: float, weight_decay: float
) -> tuple[float, ...]:
    """The numbers of a step, which counts from 1."""
    return beta1, beta2, eps, 1 - lr * weight_decay, lr / (1 - beta1**step), 1 / (1 - beta2**step)


def _read(tensors: Sequence[Tensor]) -> list[Tensor]:
    """In FP32 or wider. They provably have one shape, so one loop makes all the results."""
    shape = tensors[0].shape
    for each in tensors[1:]:
        for size, expected in zip(each.shape, shape):
            pypto.check(size == expected, "a gradient or a moment has another shape than its weight")
    views = [pypto.view(each, shape, [0] * len(shape), valid_shape=shape) for each in tensors]
    return [each if each.dtype is DT_DOUBLE else fp32(each) for each in views]


def adamw_step(parameters: Sequence[Sequence[Tensor]], maximize: bool, numbers: Sequence[float]) -> None:
    """Each of `parameters` is a weight, its gradient, the two moments and, for AMSGrad, the second's maximum."""
    beta1, beta2, eps, decay, step_size, correction = numbers
    for tensors, (w, g, m, v, *v_max) in zip(parameters, [_read(each) for each in parameters]):
        mean = m * beta1 + (-g if maximize else g) * (1 - beta1)
        power = v * beta2 + g * g * (1 - beta2)
        bound = pypto.maximum(v_max[0], power) if v_max else power
        tensors[0][:] = w * decay - mean * step_size / (pypto.sqrt(bound * correction) + eps)
        for target, value in zip(tensors[2:], (mean, power, bound)):
            target[:] = value


@functools.cache
def adamw_for_rank(rank: int) -> Any:
    """A kernel for tensors of any size."""
    any_size: Any = Tensor([DYNAMIC] * rank)

    @pypto.frontend.jit
    def adamw(
        parameters: Sequence[Sequence[any_size]],
        maximize: bool,
        beta1: float,
        beta2: float,
        eps: float,
        decay: float,
        step_size: float,
        correction: float,
    ) -> None:
        adamw_step(parameters, maximize, (beta1, beta2, eps, decay, step_size, correction))

    return adamw
