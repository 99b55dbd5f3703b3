"""Conversions between dtypes, by value and by bits."""

from __future__ import annotations

from pypto._types import (
    DT_BOOL,
    DT_DOUBLE,
    DT_FP8E4M3,
    DT_FP8E5M2,
    DT_FP8E8M0,
    DT_FP16,
    DT_FP32,
    DT_HF8,
    DT_INT32,
    DT_INT64,
    DT_UINT8,
    DT_UINT16,
    DT_UINT32,
    DT_UINT64,
    FLOATS,
    CastMode,
    DataType,
    SaturationMode,
    bytes_of,
    is_packed,
    storage_dtype,
)
from tilewright._core import ErrorKind, Rounding

from .arguments import adopt, stored_form
from .binary import maximum, where
from .core import (
    Operand,
    Tensor,
    as_tensor,
    builder,
    check_rank,
    checked_dtype,
    choice,
    element_type,
    is_tensor,
    operand,
    promoted,
    relabel,
    require,
    value_of,
    wrap,
)
from .creation import ramp
from .keywords import also_named
from .layout import repeat_each, reshape_corner
from .unary import clone, isinf, isnan

_ROUNDINGS = {
    CastMode.CAST_NONE: Rounding.Default,
    CastMode.CAST_RINT: Rounding.NearestEven,
    CastMode.CAST_ROUND: Rounding.NearestAway,
    CastMode.CAST_FLOOR: Rounding.Floor,
    CastMode.CAST_CEIL: Rounding.Ceil,
    CastMode.CAST_TRUNC: Rounding.Trunc,
    CastMode.CAST_ODD: Rounding.Odd,
}
_UNSIGNED = {1: DT_UINT8, 2: DT_UINT16, 4: DT_UINT32, 8: DT_UINT64}
_BYTE_FLOATS = (DT_FP8E4M3, DT_FP8E5M2, DT_FP8E8M0, DT_HF8)


def cast(
    input: Tensor, dtype: DataType, mode: CastMode = CastMode.CAST_NONE, satmode: SaturationMode = SaturationMode.OFF
) -> Tensor:
    """The values as another dtype, rounded once.

    By default floats truncate to integers, and everything else rounds to nearest even. Out of range, integers keep
    their low bits and floats overflow; with `SaturationMode.ON` both stop at their largest finite value. From FP32 to
    FP32, a rounding mode rounds to an integral value.
    """
    rounding = _ROUNDINGS[choice(mode, CastMode)]
    saturate = choice(satmode, SaturationMode) is SaturationMode.ON
    return wrap(builder().cast(value_of(input), element_type(dtype), rounding, saturate))


def bitcast(input: Tensor, dtype: DataType) -> Tensor:
    """Between integers and floats of one size. An 8-bit float can only be the result."""
    return wrap(builder().bitcast(input._value, storage_dtype(dtype)))


def copysign(input: Operand, other: Operand) -> Tensor:
    """The magnitude of `input` with the sign of `other`, which may be a zero or a NaN. Integers give FP32."""
    dtype = promoted(input, other)
    dtype = dtype if dtype in FLOATS else DT_FP32
    wide, bits = (DT_DOUBLE, DT_INT64) if dtype is DT_DOUBLE else (DT_FP32, DT_INT32)

    def widen(each: Operand) -> Tensor:
        return (
            relabel(each, wide)
            if is_tensor(each)
            else wrap(builder().full([], operand(each), element_type(wide), None))
        )

    size = abs(widen(input))
    return relabel(where(bitcast(widen(other), bits) < 0, -size, size), dtype)


def _bits(input: Tensor) -> Tensor:
    """The stored bits, as the unsigned integer of that size."""
    if is_packed(input.dtype):
        return stored_form(input)
    if input.dtype in _BYTE_FLOATS:
        return cast(_byte_codes(cast(cast(input, input.dtype), DT_FP32), input.dtype), DT_UINT8)
    return cast(input, DT_UINT8) if input.dtype is DT_BOOL else bitcast(input, _UNSIGNED[bytes_of(input.dtype)])


def _from_bits(bits: Tensor, dtype: DataType) -> Tensor:
    if is_packed(dtype):
        return clone(adopt(bits._value, dtype))
    return cast(bits, DT_BOOL) if dtype is DT_BOOL else bitcast(bits, dtype)


def _byte_codes(values: Tensor, dtype: DataType) -> Tensor:
    """The codes of an 8-bit float, from values that are exact in it."""
    bits = bitcast(values, DT_INT32)
    sign = (bits >> 24) & 0x80
    if dtype is DT_FP8E8M0:
        return bits >> 23
    if dtype is DT_FP8E5M2:
        return bitcast(cast(values, DT_FP16), DT_UINT16) >> 8
    if dtype is DT_FP8E4M3:
        # Scaled down, it has the same fields as an FP16, subnormals included.
        fields = cast(bitcast(cast(abs(values) / 256, DT_FP16), DT_UINT16), DT_INT32) >> 7
        return where(isnan(values), 0x7F, fields) | sign
    exponent = ((bits >> 23) & 0xFF) - 127
    size = abs(exponent)
    width = cast(size > 0, DT_INT32) + (size > 1) + (size > 3) + (size > 7)
    mantissa_bits = 5 - maximum(width, 2)
    # The exponent's sign takes the place of its leading one.
    lead = (1 << width) >> 1
    field = (size - lead) | where(exponent < 0, lead, 0)
    dot = where(width < 2, 8 << width, (width - 1) << 5)
    normal = dot | (field << mantissa_bits) | ((bits & 0x7FFFFF) >> (23 - mantissa_bits))
    finite = where(exponent < -15, exponent + 23, normal)
    return where(isnan(values), 0x80, where(values == 0, 0, where(isinf(values), 0x6F, finite) | sign))


def reinterpret(input: Tensor, dtype: DataType) -> Tensor:
    """The same little-endian bytes as another dtype. The last dim grows or shrinks to hold them."""
    bits = _bits(as_tensor(input))
    have, want = bytes_of(bits.dtype), bytes_of(checked_dtype(dtype))
    if have != want:
        check_rank(input, range(1, 8), f"a tensor that is read as {dtype.name}")
    if have > want:
        parts = repeat_each(bits, have // want)
        shifts = (ramp(parts.shape[-1:], [1]) & (have // want - 1)) * (8 * want)
        bits = cast(parts >> cast(shifts, parts.dtype), _UNSIGNED[want])
    elif have < want:
        count, ratio = bits.shape[-1], want // have
        text = f"the last dim has {{}} bytes, which is not a whole number of {dtype.name} elements"
        require(count % ratio == 0, ErrorKind.Shape, text, count * have)
        wide = cast(bits, _UNSIGNED[want])
        bits = wide[..., 0 : count // ratio * ratio : ratio]
        for part in range(1, ratio):
            bits = bits | (wide[..., part : part + count // ratio * ratio : ratio] << (8 * have * part))
    return _from_bits(bits, dtype)


@also_named(input="self")
def pack(self: Tensor) -> Tensor:
    """The tensor's little-endian bytes, in row-major order, as a 1-D UINT8 tensor."""
    return reinterpret(reshape_corner(self, [-1]), DT_UINT8)


@also_named(input="self", dtype="dstDataType")
def unpack(self: Tensor, dstDataType: DataType) -> Tensor:
    """The bytes of a tensor, read as a 1-D tensor of another dtype."""
    return reinterpret(reshape_corner(self, [-1]), dstDataType)
