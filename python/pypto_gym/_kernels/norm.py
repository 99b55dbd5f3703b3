"""RMSNorm: Zhang and Sennrich, "Root Mean Square Layer Normalization" (2019). The helpers' results are FP32."""

from typing import Any, NamedTuple

import pypto
from pypto import Tensor

from .annotations import Fixed, Rows
from .tensors import fp32, plus


class Norm(NamedTuple):
    eps: float
    offset: float


def inverse_rms(x: Tensor, eps: Any) -> Tensor:
    return pypto.rsqrt(pypto.mean(fp32(x) * fp32(x), -1, keepdim=True) + eps)


def rms(x: Tensor, gain: Tensor | None, eps: Any, offset: float = 0.0) -> Tensor:
    """`offset` is added to the gain."""
    if gain is not None and offset != 0:
        gain = fp32(gain) + offset
    normed = fp32(x) * inverse_rms(x, eps)
    return normed if gain is None else normed * fp32(gain)


def normed(x: Tensor, norm: Norm | None, gain: Tensor | None) -> Tensor:
    return x if norm is None else rms(x, gain, *norm)


def l2_normalise(x: Tensor, length: float) -> Tensor:
    """Scales each row to that length."""
    return fp32(x) * (pypto.rsqrt(pypto.sum(fp32(x) * fp32(x), -1, keepdim=True) + 1e-6) * length)


@pypto.frontend.jit
def rms_norm(
    x: Rows, eps: float, offset: float, gain: Fixed = None, residual: Rows = None, factor: Fixed = None
) -> Any:
    """`factor * (rms(x) * (offset + gain) + residual)`, in the dtype of the residual if there is one."""
    y = plus(rms(x, gain, eps, offset), residual)
    return pypto.cast(y if factor is None else y * fp32(factor), (x if residual is None else residual).dtype)


@pypto.frontend.jit
def gated_rms_norm(x: Rows, gate: Rows, gain: Fixed, eps: float) -> Any:
    return pypto.cast(rms(x, gain, eps) * pypto.silu(fp32(gate)), x.dtype)
