"""Random numbers from Philox4x32-10 (Salmon et al., 2011): a function of key, counter and position alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pypto._types import (
    DT_BF16,
    DT_FP16,
    DT_FP32,
    DT_INT32,
    DT_INT64,
    DT_UINT32,
    DT_UINT64,
    DataType,
)
from tilewright._core import ErrorKind

from .binary import maximum
from .casting import cast
from .core import (
    Ints,
    Tensor,
    checked_dtype,
    fail,
    integer,
    integers,
    product,
)
from .creation import ramp, zeros
from .layout import reshape_corner, stack
from .unary import cos, log, sin, sqrt

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_MANTISSA_BITS = {DT_FP32: 23, DT_FP16: 10, DT_BF16: 7}


def _halves(wide: Tensor) -> tuple[Tensor, Tensor]:
    return cast(wide, DT_UINT32), cast(wide >> 32, DT_UINT32)


def _entry(given: Any, position: int, lengths: tuple[int, ...], name: str) -> Tensor:
    """One 64-bit entry of a list, as a UINT64 of rank 0."""
    if not isinstance(given, (list, tuple)) or len(given) not in lengths:
        fail(ErrorKind.Value, f"{name}, but it is {given!r}")
    entry = given[position]
    return zeros(dtype=DT_UINT64) + (entry if isinstance(entry, int) else integer(entry))


def _philox(shape: Ints, key: Ints, counter: Ints, alg: Sequence[int], dtype: DataType) -> list[Tensor]:
    """The four words of each block. Block `n` supplies the elements from `4 * n` on."""
    if integers(alg) not in ([1], [3]):
        fail(ErrorKind.Value, f"alg must be [1] or [3], which both mean Philox, not {alg!r}")
    if checked_dtype(dtype) not in _MANTISSA_BITS:
        fail(ErrorKind.Type, f"random numbers are DT_FP32, DT_FP16 or DT_BF16, not {dtype.name}")
    keys = _halves(_entry(key, 0, (1,), "key must be [seed]"))
    blocks = cast(ramp([(product(integers(shape)) + 3) // 4], [1], dtype=DT_INT64), DT_UINT64)
    words = [*_halves(blocks), *_halves(_entry(counter, 1, (2,), "counter must be [ignored, stream]"))]
    for _ in range(_ROUNDS):
        low0, high0 = _halves(cast(words[0], DT_UINT64) * _MULTIPLIERS[0])
        low1, high1 = _halves(cast(words[2], DT_UINT64) * _MULTIPLIERS[1])
        words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
        keys = keys[0] + _KEY_STEPS[0], keys[1] + _KEY_STEPS[1]
    return words


def _fraction(word: Tensor, bits: int) -> Tensor:
    return cast(cast(word & (2**bits - 1), DT_INT32), DT_FP32) * 2.0**-bits


def _laid_out(columns: list[Tensor], shape: Ints, dtype: DataType) -> Tensor:
    flat = reshape_corner(stack([cast(column, dtype) for column in columns], -1), [-1])
    return reshape_corner(flat[: product(integers(shape))], shape)


def uniform(shape: Ints, key: Ints, counter: Ints, alg: Sequence[int] = (1,), dtype: DataType = DT_FP32) -> Tensor:
    """Numbers from [0, 1). `key` is `[seed]` and `counter` is `[ignored, stream]`; both may be run-time values."""
    words = _philox(shape, key, counter, alg, dtype)
    return _laid_out([_fraction(word, _MANTISSA_BITS[dtype]) for word in words], shape, dtype)


def normal(shape: Ints, key: Ints, counter: Ints, alg: Sequence[int] = (1,), dtype: DataType = DT_FP32) -> Tensor:
    """Standard normal numbers, by the Box-Muller transform. The parameters are those of `uniform`."""
    fractions = [_fraction(word, _MANTISSA_BITS[DT_FP32]) for word in _philox(shape, key, counter, alg, dtype)]
    columns = []
    for u, v in (fractions[:2], fractions[2:]):
        # The one fraction of zero would give an infinity.
        radius, angle = sqrt(log(maximum(u, 1e-7)) * -2), v * (2 * math.pi)
        columns += [radius * sin(angle), radius * cos(angle)]
    return _laid_out(columns, shape, dtype)
