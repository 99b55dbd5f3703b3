"""PyTorch's dtypes and the language's."""

from __future__ import annotations

import torch

from pypto._types import DataType

from .table import NotLowered

_FROM_TORCH = {
    torch.bool: DataType.DT_BOOL,
    torch.int8: DataType.DT_INT8,
    torch.int16: DataType.DT_INT16,
    torch.int32: DataType.DT_INT32,
    torch.int64: DataType.DT_INT64,
    torch.uint8: DataType.DT_UINT8,
    torch.uint16: DataType.DT_UINT16,
    torch.uint32: DataType.DT_UINT32,
    torch.uint64: DataType.DT_UINT64,
    torch.float8_e4m3fn: DataType.DT_FP8E4M3,
    torch.float8_e5m2: DataType.DT_FP8E5M2,
    torch.float16: DataType.DT_FP16,
    torch.bfloat16: DataType.DT_BF16,
    torch.float32: DataType.DT_FP32,
    torch.float64: DataType.DT_DOUBLE,
}
_TO_TORCH = {ours: theirs for theirs, ours in _FROM_TORCH.items()}


def is_supported(dtype: torch.dtype) -> bool:
    return dtype in _FROM_TORCH


def from_torch(dtype: torch.dtype) -> DataType:
    if dtype not in _FROM_TORCH:
        raise NotLowered(f"kernels have no {dtype}")
    return _FROM_TORCH[dtype]


def to_torch(dtype: DataType) -> torch.dtype:
    if dtype not in _TO_TORCH:
        raise NotLowered(f"PyTorch's operators do not take {dtype.name}")
    return _TO_TORCH[dtype]


def default_float() -> DataType:
    return from_torch(torch.get_default_dtype())
