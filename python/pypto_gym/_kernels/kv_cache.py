"""A KV cache's buffers. They are [batch, head, position, channel], so that a head's keys are contiguous.

A buffer of INT8 comes with a scale for each of its rows, as [batch, head, position, 1].
"""

from typing import Any

import pypto
from pypto import DT_INT8, SymbolicScalar, Tensor

from .annotations import Batches, Heads
from .tensors import fp32


def span_of(buffer: Tensor, start: Any, end: Any) -> Tensor:
    pypto.check((start >= 0) & (start <= end) & (end <= buffer.shape[2]), "the positions are not in the cache")
    return buffer[:, :, start:end]


def store(buffer: Tensor, scales: Tensor | None, new: Tensor, end: Any) -> None:
    """`new` is [batch, token, head, channel], and becomes the positions just before `end`."""
    rows = pypto.permute(new, [0, 2, 1, 3])
    places = slice(None), slice(None), slice(end - rows.shape[2], end)
    if scales is None:
        buffer[places] = rows
        return
    scale = pypto.amax(pypto.abs(fp32(rows)), -1, keepdim=True) / 127
    codes = fp32(rows) * pypto.where(scale > 0, 1 / scale, 0.0)
    buffer[places] = pypto.cast(codes, DT_INT8, pypto.CastMode.CAST_RINT, pypto.SaturationMode.ON)
    scales[places] = scale


@pypto.frontend.jit
def widen_span(buffer: Heads, scales: Heads, start: SymbolicScalar, end: SymbolicScalar, like: Batches) -> Any:
    return pypto.cast(fp32(span_of(buffer, start, end)) * span_of(scales, start, end), like.dtype)
