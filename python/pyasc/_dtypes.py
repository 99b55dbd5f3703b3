"""Element types."""

from __future__ import annotations

import enum
from typing import Any

import pypto
from tilewright import KernelTypeError
from tilewright._caller import fail


class DataType(enum.Enum):
    """The type of a tensor's elements. Each value is PyTorch's name for it."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    def __repr__(self) -> str:
        return str(self)


_FLOATS = {"FLOAT16": "FP16", "BFLOAT16": "BF16", "FLOAT32": "FP32", "FLOAT64": "DOUBLE"}
IN_LANGUAGE = {dtype: pypto.DataType["DT_" + _FLOATS.get(dtype.name, dtype.name)] for dtype in DataType}
_BY_NAME = {dtype.value: dtype for dtype in DataType} | {str(theirs): ours for ours, theirs in IN_LANGUAGE.items()}


def is_float(dtype: DataType) -> bool:
    return dtype.name in _FLOATS


def data_type(dtype: Any) -> DataType:
    """Also takes the dtypes of PyTorch, NumPy and the tile language."""
    if isinstance(dtype, DataType):
        return dtype
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in _BY_NAME:
        fail(KernelTypeError, f"{dtype!r} is no DataType. They are: {', '.join(each.name for each in DataType)}")
    return _BY_NAME[name]
