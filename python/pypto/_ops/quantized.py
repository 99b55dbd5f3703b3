"""Matrices of integer codes, with a scale and an offset for each group along their last dim."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from pypto._types import DT_FP32, DT_INT4, DT_INT8, DT_INT32, DT_UINT8, CastMode, SaturationMode
from tilewright._core import ErrorKind

from .binary import where
from .casting import cast
from .core import Int, Tensor, as_tensor, check_rank, check_shape, constant, fail, is_constant, widened
from .creation import full
from .gradients import with_gradient_of
from .layout import fillpad, repeat_each, reshape_corner
from .reduction import amax
from .windows import view

_WIDEST_TABLE = 4


class Factor(NamedTuple):
    values: Tensor
    group: Int


class Quantized(NamedTuple):
    """The matrix `scale * (codes - zero_point) + offset`, where a scale and an offset serve a group of a row's codes.

    Attributes:
        codes: UINT8, INT8 or INT4, as `[..., rows, K]`.
        scale: `[..., rows, groups]`, or a tuple of such tensors, each with its own groups, whose product it is.
        offset: As `scale`, or None.
        zero_point: A Python int.
        bits: How many bits hold a code, from 1 to 8. By default, as many as the dtype or the table has.
        table: 2, 4, 8 or 16 ints from -128 to 127. A code then stands for the entry that its low bits select.
        group_size: Needed only if the last group is shorter, or K is dynamic. A tuple has one for each tensor.
    """

    codes: Any
    scale: Any
    offset: Any = None
    zero_point: int = 0
    bits: int | None = None
    table: Sequence[int] | None = None
    group_size: int | Sequence[int] | None = None

    @property
    def shape(self) -> Any:
        return self.codes.shape

    def dequantize(self) -> Tensor:
        """The matrix in FP32, inside a kernel."""
        code_bits(self)
        numbers = cast(self.codes, DT_INT32)
        if self.table is not None:
            numbers = _looked_up(numbers, self.table)
        scale, offset = factors_of(self)
        values = cast(numbers - self.zero_point if self.zero_point else numbers, DT_FP32) * _spread(scale, self)
        result: Tensor = values + _spread(offset, self) if offset else values
        source = unrounded(self)
        return result if source is None else with_gradient_of(result, source)


def unrounded(matrix: Quantized) -> Tensor | None:
    """What `quantize_groups` made it from. Gradients go straight to that, through the rounding."""
    scale, source = as_tensor(matrix.codes)._rounded_from or (None, None)
    return source if matrix.scale is scale and matrix.offset is None else None


def _is_byte(value: object, least: int, most: int) -> bool:
    return isinstance(value, int) and least <= value <= most


def code_bits(matrix: Quantized) -> int:
    """It also checks all that the matrix says of its codes."""
    dtype, table = as_tensor(matrix.codes).dtype, matrix.table
    if dtype not in (DT_UINT8, DT_INT8, DT_INT4):
        fail(ErrorKind.Type, f"codes must be DT_UINT8, DT_INT8 or DT_INT4, not {dtype.name}; cast them first")
    check_rank(matrix.codes, range(1, 7), "the codes")
    if not _is_byte(matrix.zero_point, -255, 255):
        advice = "for zero points in a tensor, give offset=(-scale, zero_points)"
        fail(ErrorKind.Value, f"zero_point must be a Python int from -255 to 255; {advice}")
    if matrix.bits is not None and not _is_byte(matrix.bits, 1, 8):
        fail(ErrorKind.Value, f"bits must be from 1 to 8, not {matrix.bits!r}")
    if table is None:
        return matrix.bits or (4 if dtype is DT_INT4 else 8)
    widths = {1 << bits: bits for bits in range(1, _WIDEST_TABLE + 1)}
    if not isinstance(table, Sequence) or len(table) not in widths or not all(_is_byte(n, -128, 127) for n in table):
        fail(ErrorKind.Value, "a table must be a tuple of 2, 4, 8 or 16 Python ints, each from -128 to 127")
    if dtype is not DT_UINT8 or matrix.bits not in (None, widths[len(table)]):
        fail(ErrorKind.Value, f"a table of {len(table)} entries needs DT_UINT8 codes of {widths[len(table)]} bits")
    return widths[len(table)]


def as_tuple(given: Any) -> tuple[Any, ...]:
    return () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)


def factors_of(matrix: Quantized) -> tuple[list[Factor], list[Factor]]:
    """Those of the scale, and those of the offset."""
    scale, offset = as_tuple(matrix.scale), as_tuple(matrix.offset)
    if not scale:
        fail(ErrorKind.Value, "a quantized matrix needs a scale")
    tensors, sizes = scale + offset, matrix.group_size
    sizes = sizes if isinstance(sizes, Sequence) else [sizes] * len(tensors)  # type: ignore[list-item]
    if len(sizes) != len(tensors):
        fail(ErrorKind.Value, f"group_size has {len(sizes)} items, but scale and offset have {len(tensors)} tensors")
    factors = [_factor(matrix.codes, as_tensor(each), size) for each, size in zip(tensors, sizes)]
    return factors[: len(scale)], factors[len(scale) :]


def _factor(codes: Tensor, values: Tensor, size: int | None) -> Factor:
    *outer, k = codes.shape
    check_rank(values, range(codes.dim, codes.dim + 1), "a scale or an offset")
    groups = values.shape[-1]
    group: Int = k
    if size is not None:
        group = constant(size, "group_size")
        if group < 1:
            fail(ErrorKind.Value, f"group_size must be positive, not {group}")
        groups = (k + group - 1) // group
    elif not is_constant(groups, 1):
        if not isinstance(k, int) or not isinstance(groups, int) or not 0 < groups <= k or k % groups:
            fail(ErrorKind.Shape, f"{k} codes do not make {groups} equal groups of a static size; give group_size")
        group = k // groups
    check_shape(values, [*outer, groups], "a scale or an offset")
    return Factor(cast(values, values.dtype), group)


def _spread(factors: Sequence[Factor], matrix: Quantized) -> Tensor:
    """Their product, for each code."""

    def each_code(factor: Factor) -> Tensor:
        values = cast(factor.values, DT_FP32)
        if is_constant(values.shape[-1], 1):
            return values
        return as_tensor(repeat_each(values, constant(factor.group, "group_size"))[..., : matrix.shape[-1]])

    return functools.reduce(operator.mul, map(each_code, factors))


def _looked_up(codes: Tensor, table: Sequence[int]) -> Tensor:
    """The entries lie in constants, four to each, so that no memory is read."""
    entries = [*table] * (4 // len(table) or 1)
    words = numpy.array(entries, numpy.int8).view("<i4").tolist()
    chosen, bit = [full([], word, DT_INT32) for word in words], 4
    while len(chosen) > 1:
        pairs = zip(chosen[::2], chosen[1::2])
        chosen, bit = [where((codes & bit) == 0, even, odd) for even, odd in pairs], 2 * bit
    return as_tensor((chosen[0] << (24 - 8 * (codes & 3))) >> 24)


def zero_padded(input: Tensor, rows: Int | None, columns: Int) -> Tensor:
    """With so many rows and columns, all valid as far as the input's rows are."""
    *outer, _ = input.shape
    shape = [*outer, columns] if rows is None else [*outer[:-1], rows, columns]
    filled = fillpad(view(input, shape, [0] * input.dim))
    return filled if rows is not None else view(filled, valid_shape=[*input.valid_shape[:-1], columns])


def quantize_groups(input: Tensor, group_size: int = 32) -> Quantized:
    """INT8 codes from -127 to 127, with an FP32 scale for each `group_size` elements of the last dim.

    A matmul of the result by a `Packed` weight runs on integer dot products. A group with a NaN or an infinity is
    restored as NaN. The gradient of `dequantize`, or of a matmul, passes straight through the rounding.
    """
    size = constant(group_size, "group_size")
    if size < 1:
        fail(ErrorKind.Value, f"group_size must be positive, not {size}")
    check_rank(input, range(1, 7), "the input of quantize_groups")
    *outer, k = input.shape
    groups = (k + size - 1) // size
    source = cast(widened(input), DT_FP32)
    grouped = reshape_corner(zero_padded(source, None, groups * size), [*outer, groups, size])
    scale = amax(abs(grouped), -1, keepdim=True) / 127
    codes = cast(grouped / where(scale > 0, scale, 1.0), DT_INT8, CastMode.CAST_RINT, SaturationMode.ON)
    codes = reshape_corner(codes, [*outer, groups * size])[..., :k]
    valid = view(codes, valid_shape=input.valid_shape)
    scale = reshape_corner(scale, [*outer, groups])
    valid._rounded_from = scale, source
    return Quantized(valid, scale, group_size=size)
