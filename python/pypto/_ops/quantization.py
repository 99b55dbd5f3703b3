"""Conversions to and from integer and microscaling formats."""

from __future__ import annotations

import math

from pypto._types import (
    DT_FP4E2M1,
    DT_FP8E4M3,
    DT_FP8E5M2,
    DT_FP8E8M0,
    DT_FP32,
    DT_INT32,
    DT_UINT8,
    FLOATS,
    ROUND_DOWN,
    ROUND_UP,
    CastMode,
    DataType,
    DequantScaleRoundingMode,
    SaturationMode,
)
from tilewright._core import ErrorKind

from .binary import check, maximum, where
from .casting import bitcast, cast, reinterpret
from .core import (
    Operand,
    Tensor,
    apply,
    as_tensor,
    axis_of,
    checked_dtype,
    choice,
    fail,
    is_float,
    is_tensor,
    widened,
)
from .gradients import detach
from .layout import fillpad, repeat_each, reshape_corner, transpose, unsqueeze
from .matrix import MX_BLOCK
from .reduction import amax
from .unary import isfinite, isinf, logical_not
from .windows import view

# The largest finite value of each format, as its exponent and the mantissa field that it has in FP32.
_LARGEST = {DT_FP8E4M3: (8, 0x600000), DT_FP8E5M2: (15, 0x600000), DT_FP4E2M1: (2, 0x400000)}


def _shared_along(factor: Operand, input: Tensor, axis: int) -> Operand:
    dim = axis_of(input, axis)
    if is_tensor(factor) and as_tensor(factor).dim == input.dim - 1:
        return unsqueeze(as_tensor(factor), dim)
    return factor


def quantize(input: Tensor, scale: Operand, otype: DataType, axis: int, zero_points: Operand | None = None) -> Tensor:
    """`input * scale + zero_points`, rounded to nearest even and clamped to `otype`.

    All elements along `axis` share a factor: `scale` and `zero_points` lack that dim, or have it with size 1.

    A NaN or an infinity in `input` gives NaN. Where `otype` has none, it raises `tilewright.CheckError`, unless its
    scale shows it by being 0, infinite or NaN, as one that is computed from the input does.
    """
    factor = _shared_along(scale, input, axis)
    values = widened(input) * factor
    if zero_points is not None:
        values = values + _shared_along(zero_points, input, axis)
    if checked_dtype(otype) in FLOATS and otype is not DT_FP4E2M1:
        values = where(isinf(input), math.nan, values)
    elif is_float(input):
        size = apply("abs", factor)
        shows = logical_not((size > 0) & (size < math.inf))
        check(isfinite(input) | shows, f"a NaN or an infinity cannot be quantised to {otype.name}")
    mode = CastMode.CAST_NONE if checked_dtype(otype) in FLOATS else CastMode.CAST_RINT
    return cast(values, otype, mode, SaturationMode.ON)


def dequantize(input: Tensor, scale: Operand, otype: DataType, axis: int, zero_points: Operand | None = None) -> Tensor:
    """`(input + zero_points) * scale` as `otype`; note the plus. The shapes are those of `quantize`."""
    values = widened(input)
    if zero_points is not None:
        values = values + _shared_along(zero_points, input, axis)
    return cast(values * _shared_along(scale, input, axis), otype)


def quant_mx(
    input: Tensor,
    quant_dtype: DataType = DT_FP8E4M3,
    mode: DequantScaleRoundingMode = ROUND_DOWN,
    axis: int = -1,
    performance_mode: bool = True,
) -> tuple[Tensor, Tensor]:
    """Microscaling: returns the elements as `quant_dtype`, and an FP8E8M0 scale for every 32 of them along `axis`.

    The scale has the input's shape with `ceil(n / 64)` in place of that axis, and a last dim of 2. `ROUND_DOWN` is the
    OCP rule, under which a block's largest elements may be clamped; `ROUND_UP` takes the least scale that clamps none.
    """
    if checked_dtype(quant_dtype) not in _LARGEST:
        fail(ErrorKind.Type, f"quant_mx gives DT_FP8E4M3, DT_FP8E5M2 or DT_FP4E2M1, not {quant_dtype.name}")
    top_exponent, top_mantissa = _LARGEST[quant_dtype]
    dim = axis_of(input, axis)
    values = cast(transpose(input, dim, -1), DT_FP32)
    *outer, count = values.shape
    *valid_outer, valid_count = values.valid_shape
    pairs, valid_pairs = ((size + 2 * MX_BLOCK - 1) // (2 * MX_BLOCK) for size in (count, valid_count))
    whole = fillpad(view(detach(values), [*outer, pairs * 2 * MX_BLOCK], [0] * values.dim))
    max_bits = bitcast(amax(abs(reshape_corner(whole, [*outer, 2 * pairs, MX_BLOCK])), -1), DT_INT32) & 0x7FFFFFFF
    exponent = (max_bits >> 23) - top_exponent
    if choice(mode, DequantScaleRoundingMode) is ROUND_UP:
        exponent = exponent + ((max_bits & 0x7FFFFF) > top_mantissa)
    finite = max_bits < 0x7F800000
    codes = where(finite, maximum(exponent, 0), 0xFF)
    inverse = where(finite, bitcast((254 - codes) << 23, DT_FP32), math.nan)
    elements = cast(values * repeat_each(inverse, MX_BLOCK)[..., :count], quant_dtype, satmode=SaturationMode.ON)
    scale = reshape_corner(reinterpret(cast(codes, DT_UINT8), DT_FP8E8M0), [*outer, pairs, 2])
    return transpose(elements, dim, -1), transpose(view(scale, valid_shape=[*valid_outer, valid_pairs, 2]), dim, -2)
