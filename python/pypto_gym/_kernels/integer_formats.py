"""Integers that are packed into words, with a scale and a zero point for each group: GPTQ, AWQ and their kin."""

import functools
from collections.abc import Callable
from typing import Any

import pypto
from pypto import DT_UINT8, Quantized, SymbolicScalar, Tensor

from .annotations import Matrix, Rows


@pypto.frontend.jit
def unpack_columns(fields: Rows, bits: int) -> Any:
    """Each byte holds neighbouring codes of a row, the first in its lowest bits."""
    shifts = pypto.cast(pypto.arange(0, 8, bits), DT_UINT8)
    return pypto.reshape(fields[:, :, None] >> shifts & (1 << bits) - 1, [fields.shape[0], fields.shape[1] * 8 // bits])


@pypto.frontend.jit
def unpack_rows(words: Matrix, shifts: Tensor, mask: SymbolicScalar) -> Any:
    """Each word holds neighbouring codes of a column, at these bits."""
    codes = pypto.cast(words[:, None, :] >> shifts[:, None] & mask, DT_UINT8)
    return pypto.reshape(codes, [words.shape[0] * shifts.shape[0], words.shape[1]])


@functools.cache
def grouped_integers(bits: int, stride: int, columns: int, group: int, zero_point: int) -> Callable[..., Quantized]:
    """A format for `pypto.repack`. A code starts every `stride` bits of a row's bytes."""

    def format(fields: Tensor, scale: Tensor, zero_points: Tensor | None = None) -> Quantized:
        codes = (fields if stride == 8 else unpack_columns(fields, stride))[:, :columns]
        offset = None if zero_points is None else (pypto.cast(-scale, scale.dtype), zero_points)
        return Quantized(codes, scale, offset, zero_point, bits, group_size=group)

    return format
