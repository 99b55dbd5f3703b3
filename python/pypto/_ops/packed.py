"""The layout in which matmuls read a quantized matrix fastest.

The rows go in panels of 16, and a panel is a run of blocks along K. A block has its codes, 32 of each row at a time,
and then each factor of the scale and of the offset, as [group, row]. Codes are cut into planes of 8, 4, 2 or 1 bits. A
plane of `w` bits is `w` vectors with a word for each row, whose byte `i` has the codes `4 * quad + i` of `8 / w` quads.
A shift and a mask thus leave four neighbouring codes in a word, as dot product instructions want them.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pypto._types import DT_FP32, DT_INT32, DT_UINT8, DT_UINT16, DT_UINT32, DataType, bytes_of, is_packed
from tilewright._core import ErrorKind

from .binary import check
from .casting import bitcast, cast, reinterpret
from .core import Int, Tensor, as_tensor, check_rank, check_shape, constant, fail, integer, repeated, require
from .creation import full, ramp
from .layout import permute, repeat_each, reshape_corner
from .quantized import Factor, Quantized, code_bits, factors_of, zero_padded

PANEL = 16
RUN = 32
_QUADS = RUN // 4
_SMALLEST_GROUP, _LARGEST_GROUP = 16, 256
_MOST_FACTORS = 4
_UNSIGNED = {1: DT_UINT8, 2: DT_UINT16, 4: DT_UINT32}


class Field(NamedTuple):
    dtype: DataType
    group: int


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the words of a `Packed` matrix hold. Its codes are unsigned. Spare rows and columns fill the last block."""

    bits: int
    zero_point: int
    table: tuple[int, ...]
    scale: tuple[Field, ...]
    offset: tuple[Field, ...]
    spare_rows: int = 0
    spare_columns: int = 0
    version: int = 1

    @property
    def block(self) -> int:
        return max(RUN, *(field.group for field in self.scale + self.offset))

    @property
    def code_words(self) -> int:
        return self.block // RUN * self.bits * PANEL

    @property
    def words(self) -> int:
        return self.code_words + sum(map(self.words_of, self.scale + self.offset))

    def words_of(self, field: Field) -> int:
        return self.block // field.group * PANEL * bytes_of(field.dtype) // 4

    def planes(self) -> Iterator[tuple[int, int]]:
        """The lowest bit of each, which is also the number of its first vector, and its width."""
        for width in (8, 4, 2, 1):
            if self.bits & width:
                yield self.bits & -2 * width, width


class Packed(NamedTuple):
    """A quantized matrix, or a stack of them, as `pypto.repack` leaves it. It is one argument of a kernel.

    Attributes:
        words: INT32, as `[..., panels, blocks, words]`. A panel is 16 rows.
        layout: A constant that says what the words hold.
    """

    words: Any
    layout: Layout

    @property
    def shape(self) -> tuple[Any, ...]:
        *outer, panels, blocks, _ = self.words.shape
        layout = self.layout
        return *outer, PANEL * panels - layout.spare_rows, layout.block * blocks - layout.spare_columns

    def select(self, index: Any) -> Packed:
        """One matrix of a stack."""
        if len(self.words.shape) < 4:
            fail(ErrorKind.Shape, "select takes one matrix of a stack, and this is one already; for rows, use take")
        return Packed(self.words[index], self.layout)

    def dequantize(self) -> Tensor:
        """The matrix in FP32, inside a kernel."""
        *_, rows, columns = self.shape
        return as_tensor(unpacked(self).dequantize()[..., :rows, :columns])

    def take(self, ids: Tensor) -> Tensor:
        """Those rows in FP32, inside a kernel. `ids` is a vector."""
        check_rank(ids, range(1, 2), "ids")
        check_rank(self.words, range(3, 4), "the words of a matrix whose rows are taken")
        rows, columns = self.shape
        result = full([ids.shape[0], columns], 0, DT_FP32, valid_shape=[ids.valid_shape[0], columns])
        with repeated(ids.valid_shape[0]) as position:
            row = integer(ids[position])
            require((row >= 0) * (row < rows), ErrorKind.Index, "there is no row {} among {} rows", row, rows)
            panel = unpacked(Packed(self.words[row // PANEL][None], self.layout))
            result[position] = panel.dequantize()[row % PANEL, :columns]
        return result


def check_words(matrix: Packed) -> None:
    words, layout = as_tensor(matrix.words), matrix.layout
    if not isinstance(layout, Layout) or words.dtype is not DT_INT32:
        fail(ErrorKind.Type, "a Packed matrix needs the INT32 words and the layout that pypto.repack made")
    if layout.version != Layout.version:
        fail(ErrorKind.Unsupported, f"this matrix was packed in version {layout.version}, by a later Tilewright")
    check_rank(words, range(3, 5), "the words of a Packed matrix")
    check_shape(words, [*words.shape[:-1], layout.words], "the words of a Packed matrix")


def unpacked(matrix: Packed) -> Quantized:
    """With its spare rows and columns."""
    check_words(matrix)
    words, layout = matrix
    *outer, panels, blocks, _ = words.shape
    runs, shape = layout.block // RUN, [*outer, PANEL * panels, layout.block * blocks]
    kept = range(len(outer) + 1)
    vectors = reshape_corner(words[..., : layout.code_words], [*outer, panels, blocks, runs, layout.bits, PANEL])
    by_row = permute(vectors, [*kept, *(len(kept) + dim for dim in (3, 0, 1, 2))])

    def plane(low: int, width: int) -> Tensor:
        shifted = by_row[..., low : low + width, None, None] >> ramp([8 // width, 4], [width, 8])
        return reshape_corner((shifted & (1 << width) - 1) << low, shape)

    codes = cast(functools.reduce(operator.or_, (plane(*each) for each in layout.planes())), DT_UINT8)
    factors, start = [], layout.code_words
    for field in layout.scale + layout.offset:
        size, groups, end = bytes_of(field.dtype), layout.block // field.group, start + layout.words_of(field)
        held = reshape_corner(words[..., start:end], [*outer, panels, blocks, groups, PANEL * size // 4, 1])
        parts = permute(held >> ramp([4 // size], [8 * size]), [*kept, *(len(kept) + dim for dim in (2, 3, 0, 1))])
        bits = cast(reshape_corner(parts, [*shape[:-1], blocks * groups]), _UNSIGNED[size])
        factors.append(bitcast(bits, field.dtype))
        start = end
    scale, offset = tuple(factors[: len(layout.scale)]), tuple(factors[len(layout.scale) :])
    sizes = [field.group for field in layout.scale + layout.offset]
    return Quantized(codes, scale, offset or None, layout.zero_point, layout.bits, layout.table or None, sizes)


def _field(factor: Factor, columns: int) -> Field:
    """A large group is stored as several, so that blocks stay short."""
    dtype, group = factor.values.dtype, constant(factor.group, "a row's length")
    if is_packed(dtype) or bytes_of(dtype) not in _UNSIGNED or dtype.name == "DT_BOOL":
        fail(ErrorKind.Type, f"a scale or an offset cannot be packed as {dtype.name}; cast it to DT_FP32 or DT_INT8")
    if group >= columns:
        group = -(-columns // RUN) * RUN
    if group % _SMALLEST_GROUP:
        fail(ErrorKind.Unsupported, f"a packed group must be a multiple of 16 codes or a whole row, and not {group}")
    return Field(dtype, math.gcd(group, _LARGEST_GROUP))


def separate(matrix: Quantized, spare_rows: int) -> tuple[Layout, Tensor, list[Tensor]]:
    """The first half of packing: unsigned codes as bytes, and each factor's bits as [panel, block, group * row]."""
    bits = code_bits(matrix)
    check_rank(matrix.codes, range(2, 3), "the codes that a format gives")
    rows, columns = matrix.shape[0] + spare_rows, constant(matrix.shape[1], "a row's length")
    scale, offset = factors_of(matrix)
    if max(len(scale), len(offset)) > _MOST_FACTORS:
        fail(ErrorKind.Unsupported, f"a packed scale or offset has at most {_MOST_FACTORS} factors")
    bias = 0 if matrix.codes.dtype is DT_UINT8 else 1 << bits - 1
    fields = [tuple(_field(each, columns) for each in factors) for factors in (scale, offset)]
    layout = Layout(bits, matrix.zero_point + bias, tuple(matrix.table or ()), fields[0], fields[1], spare_rows)
    layout = dataclasses.replace(layout, spare_columns=-columns % layout.block)
    width = columns + layout.spare_columns
    codes = cast(cast(matrix.codes, DT_INT32) + bias, DT_UINT8) if bias else matrix.codes

    def by_panel(factor: Factor, field: Field) -> Tensor:
        copies = min(constant(factor.group, "group_size"), columns) + field.group - 1
        values = repeat_each(reinterpret(factor.values, _UNSIGNED[bytes_of(field.dtype)]), copies // field.group)
        shape = [rows // PANEL, PANEL, width // layout.block, layout.block // field.group]
        cut = reshape_corner(zero_padded(values, rows, width // field.group), shape)
        return permute(cut, [0, 2, 3, 1])

    factors = [by_panel(*each) for each in zip(scale + offset, layout.scale + layout.offset)]
    return layout, zero_padded(codes, rows, width), factors


def interleave(quads: Tensor, factors: Sequence[Tensor], layout: Layout, words: Tensor) -> None:
    """The second half. It takes what `separate` gave, as INT32 words: four codes are a quad."""
    panels, blocks, _ = words.shape
    runs = layout.block // RUN
    if layout.bits < 8:
        too_high = (0xFF << layout.bits & 0xFF) * 0x01010101 - (1 << 32)
        check((quads & too_high) == 0, f"a code does not fit in {layout.bits} bits")
    # Transposed first, in whole squares, so that each vector below is contiguous.
    by_quad = permute(reshape_corner(quads, [panels, PANEL, blocks * runs * _QUADS]), [0, 2, 1])
    by_run = reshape_corner(by_quad, [panels, blocks, runs, _QUADS, PANEL])
    with repeated(runs) as run:
        for low, width in layout.planes():
            share, mask = 8 // width, ((1 << width) - 1) * 0x01010101
            for vector in range(width):
                parts = [by_run[:, :, run, vector * share + at] for at in range(share)]
                parts = parts if width == layout.bits else [part >> low & mask for part in parts]
                start: Int = (run * layout.bits + low + vector) * PANEL
                shifted = (part << at * width for at, part in enumerate(parts))
                words[:, :, start : start + PANEL] = functools.reduce(operator.or_, shifted)
    start = layout.code_words
    for field, factor in zip(layout.scale + layout.offset, factors):
        count = layout.words_of(field)
        words[:, :, start : start + count] = reshape_corner(factor, [panels, blocks, count])
        start += count
