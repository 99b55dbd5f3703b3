"""Tensors as they enter and leave a kernel, where four-bit elements lie two to a byte."""

from __future__ import annotations

from pypto._types import NIBBLES, DataType, is_packed

from .core import Tensor, builder, wrap


def adopt(value: int, dtype: DataType) -> Tensor:
    """The tensor of that dtype whose memory is `value`."""
    return wrap(builder().alias_nibbles(value, NIBBLES[dtype]) if is_packed(dtype) else value)


def stored_form(tensor: Tensor) -> Tensor:
    return wrap(builder().pack_nibbles(tensor._value)) if is_packed(tensor.dtype) else tensor
