"""Symmetric quantisation with an absmax scale for each row, as in Dettmers et al., "LLM.int8()" (2022)."""

from typing import Any

import pypto
from pypto import DT_INT8, DT_INT32, Tensor

from .annotations import Matrix
from .tensors import fp32


def to_int8(x: Tensor) -> Tensor:
    return pypto.cast(x, DT_INT8, pypto.CastMode.CAST_RINT, pypto.SaturationMode.ON)


def nan_unless_finite(x: Tensor) -> Tensor:
    """For each row, 0 or NaN. Added to a result, it shows what int8 codes with a fixed scale cannot hold."""
    return pypto.sum(fp32(pypto.detach(x)) * 0.0, -1, keepdim=True)


def row_scale(x: Tensor, largest: float) -> Tensor:
    return pypto.amax(pypto.abs(fp32(x)), -1, keepdim=True) / largest


def in_units(x: Tensor, scale: Tensor) -> Tensor:
    """A row of zeros has the scale 0, and stays zeros."""
    return fp32(x) / pypto.where(scale > 0, scale, 1.0)


def quantise_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    """Codes, and for each row the scale that restores them. A row with a NaN or an infinity is restored as NaN."""
    scale = row_scale(x, 127.0)
    return to_int8(in_units(x, scale)), scale


def int8_matmul(codes: Tensor, scale: Tensor, weights: Tensor, weight_scale: Tensor) -> Tensor:
    """In FP32. `scale` is [rows, 1], and `weight_scale` has one element for each column, in any shape."""
    return fp32(pypto.matmul(codes, weights, DT_INT32)) * scale * fp32(pypto.reshape(weight_scale, [-1]))


@pypto.frontend.jit
def quantise_weight(weight: Matrix) -> Any:
    """The codes of [outputs, inputs], and their scales as [outputs, 1]."""
    return quantise_int8(weight)
