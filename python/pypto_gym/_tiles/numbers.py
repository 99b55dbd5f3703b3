"""Norms, activations and dynamic quantisation. Float results are FP32."""

from typing import Any

import pypto
from pypto import DT_FP32, DT_INT8, DT_INT32, Tensor


def wide(x: Tensor) -> Tensor:
    return pypto.cast(x, DT_FP32)


def starts_of(lengths: Tensor) -> Tensor:
    """Prefix sums, from 0."""
    return pypto.pad(pypto.cumsum(lengths, 0), [1, 0])


def inverse_rms(x: Tensor, eps: Any) -> Tensor:
    return pypto.rsqrt(pypto.mean(wide(x) * wide(x), -1, keepdim=True) + eps)


def rms(x: Tensor, gain: Tensor | None, eps: Any) -> Tensor:
    normed = wide(x) * inverse_rms(x, eps)
    return normed if gain is None else normed * wide(gain)


def unit(x: Tensor, length: float) -> Tensor:
    """Scales each row to that length."""
    return wide(x) * (pypto.rsqrt(pypto.sum(wide(x) * wide(x), -1, keepdim=True) + 1e-6) * length)


def swiglu(both: Tensor) -> Tensor:
    """The gate is the first half."""
    half = both.shape[-1] // 2
    return pypto.silu(wide(both[..., :half])) * wide(both[..., half:])


def to_int8(x: Tensor) -> Tensor:
    return pypto.cast(x, DT_INT8, pypto.CastMode.CAST_RINT, pypto.SaturationMode.ON)


def nan_unless_finite(x: Tensor) -> Tensor:
    """For each row, 0 or NaN. Added to a result, it shows what int8 codes with a fixed scale cannot hold."""
    return pypto.sum(wide(x) * 0.0, -1, keepdim=True)


def row_scale(x: Tensor, largest: float) -> Tensor:
    return pypto.amax(pypto.abs(wide(x)), -1, keepdim=True) / largest


def in_units(x: Tensor, scale: Tensor) -> Tensor:
    """A row of zeros has the scale 0, and stays zeros."""
    return wide(x) / pypto.where(scale > 0, scale, 1.0)


def quantise_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    """Codes, and for each row the scale that restores them. A row with a NaN or an infinity is restored as NaN."""
    scale = row_scale(x, 127.0)
    return to_int8(in_units(x, scale)), scale


def int8_product(codes: Tensor, scale: Tensor, weights: Tensor, weight_scale: Tensor) -> Tensor:
    """`scale` is [rows, 1], and `weight_scale` has one element for each column, in any shape."""
    return wide(pypto.matmul(codes, weights, DT_INT32)) * scale * wide(pypto.reshape(weight_scale, [-1]))
