"""The factors and the soft cap that some decoders apply around their layers. Each step is rounded as PyTorch's is."""

from typing import Any

import pypto
from pypto import Tensor

from .annotations import Fixed, Matrix
from .tensors import fp32


def _rounded(value: Tensor, like: Tensor) -> Tensor:
    return fp32(pypto.cast(value, like.dtype))


@pypto.frontend.jit
def multiply(x: Matrix, factor: float, held_factor: Fixed = None) -> Any:
    """`held_factor` has one element, which is first rounded to the dtype of `x`."""
    y = fp32(x) * factor
    return pypto.cast(y if held_factor is None else y * _rounded(held_factor, x), x.dtype)


@pypto.frontend.jit
def add_multiple(residual: Matrix, x: Matrix, factor: float) -> Any:
    return pypto.cast(fp32(residual) + fp32(x) * factor, residual.dtype)


@pypto.frontend.jit
def divide_logits(logits: Matrix, divisor: float, is_capped: bool) -> Any:
    """If it `is_capped`, that is `divisor * tanh(logits / divisor)`."""
    y = _rounded(fp32(logits) / divisor, logits)
    return pypto.cast(_rounded(pypto.tanh(y), logits) * divisor if is_capped else y, logits.dtype)
