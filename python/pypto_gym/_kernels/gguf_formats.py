"""GGUF's block formats. Each takes a matrix's bytes, [rows, bytes of a row], and is a format for `pypto.repack`."""

from collections.abc import Callable
from itertools import accumulate

import pypto
from pypto import DT_FP8E8M0, DT_FP16, DT_INT8, Quantized, Tensor

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _fields(raw: Tensor, *sizes: int) -> list[Tensor]:
    """A row is a series of blocks, whose fields have so many bytes. Each field is [rows, blocks, size]."""
    blocks = pypto.reshape(raw, [raw.shape[0], raw.shape[1] // sum(sizes), sum(sizes)])
    return [blocks[:, :, end - size : end] for size, end in zip(sizes, accumulate(sizes))]


def _flat(field: Tensor) -> Tensor:
    return pypto.reshape(field, [field.shape[0], -1])


def _fp16(field: Tensor) -> Tensor:
    return _flat(pypto.view(field, dtype=DT_FP16))


def _negated(field: Tensor) -> Tensor:
    return pypto.cast(-_fp16(field), DT_FP16)


def _unpack(field: Tensor, bits: int, run: int) -> Tensor:
    """Each `run` bytes hold `run` values in their lowest `bits` bits, the next `run` above those, and so on."""
    runs = pypto.reshape(field, [*field.shape[:2], field.shape[2] // run, 1, run])
    return _flat(pypto.concat([runs >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], 3))


def _less_32(scales: Tensor) -> Tensor:
    return pypto.cast(scales, DT_INT8) - 32


def _scales_and_minima(field: Tensor) -> tuple[Tensor, Tensor]:
    """Eight of each, of 6 bits. The last four have their top bits above the first four, and the rest at the end."""
    scales, minima, rest = field[:, :, 0:4], field[:, :, 4:8], field[:, :, 8:12]
    scales = pypto.concat([scales & 63, scales >> 6 << 4 | rest & 15], 2)
    minima = pypto.concat([minima & 63, minima >> 6 << 4 | rest >> 4], 2)
    return _flat(scales), _flat(minima)


def q4_0(raw: Tensor) -> Quantized:
    d, codes = _fields(raw, 2, 16)
    return Quantized(_unpack(codes, 4, 16), _fp16(d), zero_point=8, bits=4)


def q4_1(raw: Tensor) -> Quantized:
    d, minimum, codes = _fields(raw, 2, 2, 16)
    return Quantized(_unpack(codes, 4, 16), _fp16(d), _fp16(minimum), bits=4)


def q5_0(raw: Tensor) -> Quantized:
    d, high, low = _fields(raw, 2, 4, 16)
    return Quantized(_unpack(low, 4, 16) | _unpack(high, 1, 1) << 4, _fp16(d), zero_point=16, bits=5)


def q5_1(raw: Tensor) -> Quantized:
    d, minimum, high, low = _fields(raw, 2, 2, 4, 16)
    return Quantized(_unpack(low, 4, 16) | _unpack(high, 1, 1) << 4, _fp16(d), _fp16(minimum), bits=5)


def q8_0(raw: Tensor) -> Quantized:
    d, codes = _fields(raw, 2, 32)
    return Quantized(_flat(pypto.view(codes, dtype=DT_INT8)), _fp16(d))


def q2_k(raw: Tensor) -> Quantized:
    both, codes, d, d_min = _fields(raw, 16, 64, 2, 2)
    scale, offset = (_fp16(d), _flat(both & 15)), (_negated(d_min), _flat(both >> 4))
    return Quantized(_unpack(codes, 2, 32), scale, offset, bits=2)


def q3_k(raw: Tensor) -> Quantized:
    high, low, scales_low, scales_high, d = _fields(raw, 32, 64, 8, 4, 2)
    scales = _less_32(_unpack(scales_low, 4, 8) | _unpack(scales_high, 2, 4) << 4)
    return Quantized(_unpack(low, 2, 32) | _unpack(high, 1, 32) << 2, (_fp16(d), scales), zero_point=4, bits=3)


def q4_k(raw: Tensor) -> Quantized:
    d, d_min, both, codes = _fields(raw, 2, 2, 12, 128)
    scales, minima = _scales_and_minima(both)
    return Quantized(_unpack(codes, 4, 32), (_fp16(d), scales), (_negated(d_min), minima), bits=4)


def q5_k(raw: Tensor) -> Quantized:
    d, d_min, both, high, low = _fields(raw, 2, 2, 12, 32, 128)
    scales, minima = _scales_and_minima(both)
    codes = _unpack(low, 4, 32) | _unpack(high, 1, 32) << 4
    return Quantized(codes, (_fp16(d), scales), (_negated(d_min), minima), bits=5)


def q6_k(raw: Tensor) -> Quantized:
    low, high, scales, d = _fields(raw, 128, 64, 16, 2)
    codes = _unpack(low, 4, 64) | _unpack(high, 2, 32) << 4
    return Quantized(codes, (_fp16(d), _flat(pypto.view(scales, dtype=DT_INT8))), zero_point=32, bits=6)


def iq4_nl(raw: Tensor) -> Quantized:
    d, codes = _fields(raw, 2, 16)
    return Quantized(_unpack(codes, 4, 16), _fp16(d), bits=4, table=_NONLINEAR)


def iq4_xs(raw: Tensor) -> Quantized:
    d, scales_high, scales_low, codes = _fields(raw, 2, 2, 4, 128)
    scales = _less_32(_unpack(scales_low, 4, 1) | _unpack(scales_high, 2, 1) << 4)
    return Quantized(_unpack(codes, 4, 16), (_fp16(d), scales), bits=4, table=_NONLINEAR)


def _microscaled(codes: Tensor, exponents: Tensor) -> Quantized:
    scale = _flat(pypto.view(exponents, dtype=DT_FP8E8M0)), pypto.full([codes.shape[0], 1], 0.5, DT_FP16)
    return Quantized(codes, scale, bits=4, table=_TWICE_E2M1)


def mxfp4(raw: Tensor) -> Quantized:
    exponent, codes = _fields(raw, 1, 16)
    return _microscaled(_unpack(codes, 4, 16), exponent)


def mxfp4_in_pairs(pairs: Tensor, exponents: Tensor) -> Quantized:
    """As safetensors checkpoints have it: a byte holds two neighbours, and the exponents lie apart."""
    return _microscaled(_unpack(_fields(pairs, 16)[0], 4, 1), exponents)


FORMATS: dict[str, Callable[[Tensor], Quantized]] = {
    each.__name__.upper(): each
    for each in (q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs, mxfp4)
}
"""By GGUF's name for the type."""
