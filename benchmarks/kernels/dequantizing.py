"""Linear layers whose [outputs, inputs] weights are stored in 4 or 8 bits, each written as a user would."""

from typing import Any

import pypto
from pypto import DT_FP4E2M1, DT_FP8E8M0, DT_FP32, DT_INT4, DYNAMIC, Tensor

Rows: Any = Tensor([DYNAMIC, ...])
Fixed: Any = Tensor([...])
Int4: Any = Tensor([...], DT_INT4)
Fp4: Any = Tensor([...], DT_FP4E2M1)


def _linear(x: Tensor, weights: Tensor) -> Tensor:
    return pypto.matmul(x, pypto.cast(weights, x.dtype), DT_FP32, b_trans=True)


def _in_groups(codes: Tensor, scale: Tensor, offset: Tensor | None = None) -> Tensor:
    weights = pypto.reshape(pypto.cast(codes, DT_FP32), [*scale.shape, -1]) * scale[:, :, None]
    return pypto.reshape(weights if offset is None else weights + offset[:, :, None], codes.shape)


@pypto.jit
def rows(x: Rows, codes: Fixed, scale: Fixed, y: Rows) -> None:
    y[:] = _linear(x, codes) * scale[:, 0]


@pypto.jit
def int4_rows(x: Rows, codes: Int4, scale: Fixed, y: Rows) -> None:
    y[:] = _linear(x, codes * scale)


@pypto.jit
def groups(x: Rows, codes: Fixed, scale: Fixed, y: Rows) -> None:
    y[:] = _linear(x, _in_groups(codes, scale))


@pypto.jit
def int4_groups(x: Rows, codes: Int4, scale: Fixed, offset: Fixed, y: Rows) -> None:
    y[:] = _linear(x, _in_groups(codes, scale, offset))


@pypto.jit
def fp4_groups(x: Rows, codes: Fp4, scale: Fixed, y: Rows) -> None:
    y[:] = _linear(x, _in_groups(codes, scale))


@pypto.jit
def nibble_groups(x: Rows, pairs: Fixed, scale: Fixed, offset: Fixed, y: Rows) -> None:
    codes = pypto.reshape(pypto.stack([pairs & 15, pairs >> 4], -1), [pairs.shape[0], -1])
    y[:] = _linear(x, _in_groups(codes, scale, offset))


@pypto.jit
def squares(x: Rows, codes: Fixed, scale: Fixed, y: Rows) -> None:
    """A scale serves a square of weights."""
    down, across = scale.shape
    blocks = pypto.reshape(pypto.cast(codes, DT_FP32), [down, codes.shape[0] // down, across, -1])
    y[:] = _linear(x, pypto.reshape(blocks * scale[:, None, :, None], codes.shape))


@pypto.jit
def microscaled(x: Rows, codes: Fp4, scale: Tensor([...], DT_FP8E8M0), y: Rows) -> None:
    elements, exponents = pypto.quant_mx(x)
    by_pairs = pypto.reshape(scale, [scale.shape[0], -1, 2])
    y[:] = pypto.scaled_mm(elements, codes, DT_FP32, exponents, by_pairs, b_trans=True, scale_b_trans=True)
