"""Data types, the enums that operations take, and what an annotation says."""

from __future__ import annotations

import enum
import sys
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Final

from tilewright import KernelTypeError, UnsupportedError
from tilewright._core import DType, ElementType, Nibble


class _Named(enum.Enum):
    def __repr__(self) -> str:
        return str(self)


class DataType(_Named):
    """The type of a tensor's elements. Each member is also `pypto.DT_...`."""

    DT_INT4 = enum.auto()
    DT_INT8 = enum.auto()
    DT_INT16 = enum.auto()
    DT_INT32 = enum.auto()
    DT_INT64 = enum.auto()
    DT_UINT8 = enum.auto()
    DT_UINT16 = enum.auto()
    DT_UINT32 = enum.auto()
    DT_UINT64 = enum.auto()
    DT_BOOL = enum.auto()
    DT_FP16 = enum.auto()
    DT_BF16 = enum.auto()
    DT_FP32 = enum.auto()
    DT_DOUBLE = enum.auto()
    DT_FP8E4M3 = enum.auto()
    DT_FP8E5M2 = enum.auto()
    DT_FP8E8M0 = enum.auto()
    DT_HF8 = enum.auto()
    DT_FP8 = enum.auto()
    DT_HF4 = enum.auto()
    DT_FP4_E1M2X2 = enum.auto()
    DT_FP4E2M1 = enum.auto()
    DT_FP4_E2M1X2 = DT_FP4E2M1
    DT_FP4_E2M1 = DT_FP4E2M1

    def __eq__(self, other: object) -> bool:
        """It equals PyTorch's dtype for the same elements."""
        if type(other) is DataType:
            return self is other
        return self is from_torch_dtype(other) if is_torch_dtype(other) else NotImplemented

    __hash__ = enum.Enum.__hash__

    @property
    def is_floating_point(self) -> bool:
        """As on PyTorch's dtypes."""
        return self in FLOATS

    @property
    def itemsize(self) -> int:
        """`bytes_of`, by PyTorch's name."""
        return bytes_of(self)


DT_INT4: Final = DataType.DT_INT4
DT_INT8: Final = DataType.DT_INT8
DT_INT16: Final = DataType.DT_INT16
DT_INT32: Final = DataType.DT_INT32
DT_INT64: Final = DataType.DT_INT64
DT_UINT8: Final = DataType.DT_UINT8
DT_UINT16: Final = DataType.DT_UINT16
DT_UINT32: Final = DataType.DT_UINT32
DT_UINT64: Final = DataType.DT_UINT64
DT_BOOL: Final = DataType.DT_BOOL
DT_FP16: Final = DataType.DT_FP16
DT_BF16: Final = DataType.DT_BF16
DT_FP32: Final = DataType.DT_FP32
DT_DOUBLE: Final = DataType.DT_DOUBLE
DT_FP8E4M3: Final = DataType.DT_FP8E4M3
DT_FP8E5M2: Final = DataType.DT_FP8E5M2
DT_FP8E8M0: Final = DataType.DT_FP8E8M0
DT_HF8: Final = DataType.DT_HF8
DT_FP8: Final = DataType.DT_FP8
DT_HF4: Final = DataType.DT_HF4
DT_FP4_E1M2X2: Final = DataType.DT_FP4_E1M2X2
DT_FP4E2M1: Final = DataType.DT_FP4E2M1
DT_FP4_E2M1X2: Final = DataType.DT_FP4E2M1
DT_FP4_E2M1: Final = DataType.DT_FP4E2M1


class CastMode(_Named):
    """How `cast` rounds. `CAST_NONE` truncates from float to integer, and otherwise is `CAST_RINT`."""

    CAST_NONE = enum.auto()
    CAST_RINT = enum.auto()
    CAST_ROUND = enum.auto()
    CAST_FLOOR = enum.auto()
    CAST_CEIL = enum.auto()
    CAST_TRUNC = enum.auto()
    CAST_ODD = enum.auto()


class SaturationMode(_Named):
    """Whether `cast` clamps a value that is out of range."""

    OFF = enum.auto()
    ON = enum.auto()


class PrecisionType(_Named):
    """A hint. Both members give the same, precise, result."""

    INTRINSIC = enum.auto()
    HIGH_PRECISION = enum.auto()


class TileOpFormat(_Named):
    """A hint about layout. Arguments are always indexed by their strides."""

    TILEOP_ND = enum.auto()
    TILEOP_NZ = enum.auto()


class CachePolicy(_Named):
    """A hint for `Tensor.set_cache_policy`."""

    PREFETCH = enum.auto()
    NONE_CACHEABLE = enum.auto()


class ReLuType(_Named):
    """The `relu_type` of a matmul."""

    NO_RELU = enum.auto()
    RELU = enum.auto()


class ConvReLuType(_Named):
    """The `relu_type` of a convolution."""

    NO_RELU = enum.auto()
    RELU = enum.auto()


class TransMode(_Named):
    """Whether `matmul` rounds FP32 operands to TF32, with ties to even (`CAST_RINT`) or away (`CAST_ROUND`)."""

    CAST_NONE = enum.auto()
    CAST_RINT = enum.auto()
    CAST_ROUND = enum.auto()


class TopKAlgo(_Named):
    """A hint for `topk`."""

    MERGE_SORT = enum.auto()
    RADIX_SELECT = enum.auto()


class DequantScaleRoundingMode(_Named):
    """How `quant_mx` chooses a block's exponent."""

    ROUND_DOWN = enum.auto()
    ROUND_UP = enum.auto()


ROUND_DOWN: Final = DequantScaleRoundingMode.ROUND_DOWN
ROUND_UP: Final = DequantScaleRoundingMode.ROUND_UP


class LogBaseType(_Named):
    """A base for `log`."""

    LOG_E = enum.auto()
    LOG_2 = enum.auto()
    LOG_10 = enum.auto()


class OpType(_Named):
    """The six comparisons. No operation takes one."""

    EQ = enum.auto()
    NE = enum.auto()
    LT = enum.auto()
    LE = enum.auto()
    GT = enum.auto()
    GE = enum.auto()


class OutType(_Named):
    """The forms of a mask. No operation takes one."""

    BOOL = enum.auto()
    BIT = enum.auto()


class ReduceMode(_Named):
    """No operation takes one."""

    ATOMIC_ADD = enum.auto()


class ScatterMode(_Named):
    """Another spelling of the `reduce` of `scatter`."""

    NONE = enum.auto()
    ADD = enum.auto()
    MULTIPLY = enum.auto()


class Dim(enum.Enum):
    """A dim of an annotation whose size comes from the argument."""

    DYNAMIC = enum.auto()
    STATIC = enum.auto()

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


DYNAMIC: Final = Dim.DYNAMIC
DYN: Final = Dim.DYNAMIC
STATIC: Final = Dim.STATIC


@dataclass(frozen=True)
class Declaration:
    """What an annotation says of an argument. None leaves it to the argument."""

    shape: tuple[int | Dim | EllipsisType, ...] | None = None
    dtype: DataType | None = None
    name: str = ""
    format: TileOpFormat = TileOpFormat.TILEOP_ND


_PLAIN: Final = {
    DT_BOOL: (DType.Bool, 1),
    DT_INT8: (DType.I8, 1),
    DT_INT16: (DType.I16, 2),
    DT_INT32: (DType.I32, 4),
    DT_INT64: (DType.I64, 8),
    DT_UINT8: (DType.U8, 1),
    DT_UINT16: (DType.U16, 2),
    DT_UINT32: (DType.U32, 4),
    DT_UINT64: (DType.U64, 8),
    DT_FP8E4M3: (DType.F8E4M3, 1),
    DT_FP8E5M2: (DType.F8E5M2, 1),
    DT_FP8E8M0: (DType.F8E8M0, 1),
    DT_HF8: (DType.HF8, 1),
    DT_FP16: (DType.F16, 2),
    DT_BF16: (DType.BF16, 2),
    DT_FP32: (DType.F32, 4),
    DT_DOUBLE: (DType.F64, 8),
}
NIBBLES: Final = {DT_INT4: Nibble.I4, DT_FP4E2M1: Nibble.E2M1}
_BY_CORE_TYPE: Final = {core: dtype for dtype, (core, _) in _PLAIN.items()} | {
    nibble: dtype for dtype, nibble in NIBBLES.items()
}
_INSTEAD_OF_UNDEFINED: Final = {DT_FP8: "DT_FP8E4M3 or DT_FP8E5M2", DT_HF4: "DT_FP4E2M1", DT_FP4_E1M2X2: "DT_FP4E2M1"}
FLOATS: Final = frozenset(
    {DT_FP4E2M1, DT_FP8E4M3, DT_FP8E5M2, DT_FP8E8M0, DT_HF8, DT_FP16, DT_BF16, DT_FP32, DT_DOUBLE}
)
_TORCH_NAMES: Final = {
    **{dtype: dtype.name[3:].lower() for dtype in _PLAIN if dtype not in FLOATS},
    DT_FP8E4M3: "float8_e4m3fn",
    DT_FP8E5M2: "float8_e5m2",
    DT_FP8E8M0: "float8_e8m0fnu",
    DT_FP16: "float16",
    DT_BF16: "bfloat16",
    DT_FP32: "float32",
    DT_DOUBLE: "float64",
}
_BY_TORCH_NAME: Final = {f"torch.{name}": dtype for dtype, name in _TORCH_NAMES.items()}


def is_torch_dtype(given: object) -> bool:
    return type(given).__name__ == "dtype" and type(given).__module__ == "torch"


def from_torch_dtype(given: Any) -> Any:
    """Anything but a dtype of PyTorch's that the language has stays as it is."""
    return _BY_TORCH_NAME.get(str(given), given) if is_torch_dtype(given) else given


def to_torch_dtype(given: Any) -> Any:
    """The inverse of `from_torch_dtype`."""
    return getattr(sys.modules.get("torch"), _TORCH_NAMES.get(given, ""), given) if type(given) is DataType else given


def refusal(dtype: DataType) -> str | None:
    """Why the dtype cannot be used, if it cannot."""
    instead = _INSTEAD_OF_UNDEFINED.get(dtype)
    return instead and f"{dtype.name} is not supported, since PyPTO publishes no definition of it; use {instead}"


def is_packed(dtype: DataType) -> bool:
    return dtype in NIBBLES


def storage_dtype(dtype: DataType) -> DType:
    """The dtype of an argument's memory."""
    if reason := refusal(dtype):
        raise UnsupportedError(reason)
    return DType.U8 if is_packed(dtype) else _PLAIN[dtype][0]


def element_type(dtype: DataType) -> ElementType:
    if is_packed(dtype):
        return ElementType(DType.I8 if dtype is DT_INT4 else DType.F32, NIBBLES[dtype])
    return ElementType(storage_dtype(dtype), Nibble.No)


def data_type_of(dtype: DType, nibble: Nibble = Nibble.No) -> DataType:
    return _BY_CORE_TYPE[dtype if nibble is Nibble.No else nibble]


def bytes_of(dtype: DataType) -> int:
    """The bytes that one element takes. It is 1 for the four-bit types, whose elements come in pairs."""
    dtype = from_torch_dtype(dtype)
    if not isinstance(dtype, DataType):
        raise KernelTypeError(f"bytes_of takes a dtype such as pypto.DT_FP32, not {dtype!r}")
    return _PLAIN[dtype][1] if dtype in _PLAIN else 1


@dataclass(frozen=True)
class Element:
    """A constant with a dtype. As an operand it is a tensor of rank 0, rounded to that dtype."""

    dtype: DataType
    value: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", from_torch_dtype(self.dtype))


def element(dtype: DataType, value: float) -> Element:
    """A constant with a dtype; see `Element`."""
    return Element(dtype, value)
