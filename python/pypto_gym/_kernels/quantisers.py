"""Rounds matrices to llama.cpp's block formats, whose values these are, though not in its order of bytes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pypto
from pypto import DT_FP16, DT_INT8, DT_UINT8, Quantized, Tensor

from .annotations import Matrix
from .quantisation import to_int8
from .tensors import fp32, materialise

_GROUP, _SUPERBLOCK = 32, 256
_LANES = 16
# The searches try multiples around the one that just spans a group, so the widest group's is kept below the limit.
# With these, the RMS error on SmolLM2's weights is 1% below llama.cpp's for Q4_K, and 5% below for Q6_K.
_Q4_WIDEST, _Q4_SCALES, _Q4_OFFSETS = 61, 9, 7
_Q6_WIDEST, _Q6_SCALES, _Q6_BELOW = 120, 16, 3


def _inverse(scale: Tensor) -> Tensor:
    return pypto.where(scale != 0, 1 / scale, 0.0)


def _peak(x: Tensor, dim: int) -> Tensor:
    """The element of the largest magnitude."""
    low, high = pypto.amin(x, dim, keepdim=True), pypto.amax(x, dim, keepdim=True)
    return pypto.where(high > -low, high, low)


def _q8_0(x: Tensor) -> list[Tensor]:
    scale = pypto.amax(abs(fp32(x)), 1, keepdim=True) / 127
    return [to_int8(fp32(x) * _inverse(scale)), pypto.cast(scale, DT_FP16)]


def _around(zero_point: int) -> Callable[[Tensor], list[Tensor]]:
    """There is one more code below zero than above, so the peak takes the lowest whatever its sign."""

    def quantise_blocks(x: Tensor) -> list[Tensor]:
        scale = _peak(fp32(x), 1) / -zero_point
        codes = pypto.clip(fp32(x) * _inverse(scale) + (zero_point + 0.5), 0.0, 2.0 * zero_point - 1)
        return [pypto.cast(codes, DT_UINT8), pypto.cast(scale, DT_FP16)]

    return quantise_blocks


def _codes(x: Tensor, scale: Tensor, offset: Tensor, top: int) -> Tensor:
    return pypto.clip(pypto.round((x - offset) * _inverse(scale)), 0.0, float(top))


def _search(x: Tensor, top: int, count: int, candidate: Callable[[Any], tuple[Tensor, Tensor]]) -> Tensor:
    """For each group, the number of the candidate whose scale and offset lose least. Large weights count for more."""
    importance = materialise(abs(x) + pypto.sqrt(pypto.mean(x * x, 0, keepdim=True)))
    least, best = pypto.full([1, *x.shape[1:]], float("inf"), x.dtype), pypto.zeros([1, *x.shape[1:]])
    for number in pypto.loop(count):
        scale, offset = map(materialise, candidate(pypto.zeros(best.shape) + number))
        inverse = materialise(_inverse(scale))
        miss = x - offset - pypto.clip(pypto.round((x - offset) * inverse), 0.0, float(top)) * scale
        loss = pypto.sum(importance * miss * miss, 0, keepdim=True)
        best, least = pypto.where(loss < least, number, best), pypto.minimum(loss, least)
    return best


def _in_fp16(x: Tensor) -> Tensor:
    return fp32(pypto.cast(x, DT_FP16))


def _q4_k(x: Tensor) -> list[Tensor]:
    """A group's scale and offset are multiples, of 6 bits, of its superblock's. The search is among those multiples."""
    low, high = pypto.minimum(pypto.amin(x, 0, keepdim=True), 0.0), pypto.amax(x, 0, keepdim=True)
    step = (high - low) / 15
    unit = _in_fp16(pypto.amax(step, 1, keepdim=True) / _Q4_WIDEST)
    offset_unit = _in_fp16(pypto.amin(low, 1, keepdim=True) / 63)

    def multiples(number: Tensor) -> tuple[Tensor, Tensor]:
        row = pypto.floor((number + 0.5) / _Q4_OFFSETS)
        scale = pypto.clip(pypto.round(step * _inverse(unit)) + (row - _Q4_SCALES // 2), 0.0, 63.0)
        shift = number - row * _Q4_OFFSETS - _Q4_OFFSETS // 2
        centred = (low + high - 15 * scale * unit) / 2
        return scale, pypto.clip(pypto.round(centred * _inverse(offset_unit)) + shift, 0.0, 63.0)

    def candidate(number: Tensor) -> tuple[Tensor, Tensor]:
        scale, offset = multiples(number)
        return scale * unit, offset * offset_unit

    best = _search(x, 15, _Q4_SCALES * _Q4_OFFSETS, candidate)
    scale, offset = multiples(best)
    return [_codes(x, *candidate(best), 15), unit, scale, offset_unit, offset]


def _q6_k(x: Tensor) -> list[Tensor]:
    """A group's scale is a signed multiple, of 8 bits, of its superblock's. The search is among those multiples."""
    step = _peak(x, 0) / -32
    unit = _in_fp16(pypto.amax(abs(step), 1, keepdim=True) / _Q6_WIDEST)

    def multiple(number: Tensor) -> Tensor:
        size = pypto.round(abs(step) * _inverse(unit)) + (number - _Q6_BELOW)
        return pypto.copysign(pypto.clip(size, 0.0, 127.0), step)

    def candidate(number: Tensor) -> tuple[Tensor, Tensor]:
        return multiple(number) * unit, multiple(number) * unit * -32

    best = _search(x, 63, _Q6_SCALES, candidate)
    return [_codes(x, *candidate(best), 63), unit, multiple(best)]


def _across_lanes(search: Callable[[Tensor], list[Tensor]], group: int, *dtypes: Any) -> Callable[[Tensor], Any]:
    """A search takes [element, group, superblock], so that each lane of a vector has a superblock of its own."""

    def quantise_blocks(blocks: Tensor) -> list[Tensor]:
        count, groups = blocks.shape[0], _SUPERBLOCK // group
        widths = [_SUPERBLOCK, *[1, groups] * (len(dtypes) // 2)]
        outputs = [pypto.tensor([count, width], dtype) for width, dtype in zip(widths, dtypes)]
        for first in pypto.loop(0, count, _LANES):
            tile = pypto.reshape(pypto.fillpad(fp32(blocks[first : first + _LANES])), [_LANES, groups, group])
            for output, part in zip(outputs, search(materialise(pypto.permute(tile, [2, 1, 0])))):
                by_block = pypto.reshape(pypto.permute(materialise(part), [2, 1, 0]), [_LANES, -1])
                output[first:, :] = pypto.cast(by_block, output.dtype)
        return outputs

    return quantise_blocks


class Quantiser(NamedTuple):
    """`quantise_blocks` takes a block in each row. It gives codes, the scale's factors, and then the offset's."""

    quantise_blocks: Callable[[Tensor], list[Tensor]]
    block: int
    bits: int
    zero_point: int = 0


QUANTISERS = {
    "q8_0": Quantiser(_q8_0, _GROUP, 8),
    "q5_0": Quantiser(_around(16), _GROUP, 5, 16),
    "q4_0": Quantiser(_around(8), _GROUP, 4, 8),
    "q4_k": Quantiser(_across_lanes(_q4_k, 32, DT_UINT8, DT_FP16, DT_UINT8, DT_FP16, DT_UINT8), _SUPERBLOCK, 4),
    "q6_k": Quantiser(_across_lanes(_q6_k, 16, DT_UINT8, DT_FP16, DT_INT8), _SUPERBLOCK, 6, 32),
}


@pypto.frontend.jit
def quantise(weight: Matrix, format: str) -> Any:
    """A `pypto.Quantized`. The format's block must divide the rows' length."""
    quantiser, (rows, columns) = QUANTISERS[format], weight.shape
    count = columns // quantiser.block
    parts = quantiser.quantise_blocks(pypto.reshape(weight, [rows * count, quantiser.block]))
    codes, *factors = (pypto.reshape(part, [rows, count * part.shape[1]]) for part in parts)
    sizes = tuple(quantiser.block // part.shape[1] for part in parts[1:])
    scale, offset = tuple(factors[:2]), tuple(factors[2:]) or None
    return Quantized(codes, scale, offset, quantiser.zero_point, quantiser.bits, None, sizes)
