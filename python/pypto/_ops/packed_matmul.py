"""A matmul by a packed matrix, which a target may run on an engine of its own."""

from __future__ import annotations

import functools
import operator
from typing import Any

from pypto import _symbolic
from pypto._types import DT_DOUBLE, DT_FP32, DT_INT8, storage_dtype
from tilewright._core import ErrorKind

from .casting import cast
from .core import Int, Tensor, as_tensor, builder, check_rank, is_constant, product, require, wrap
from .gradients import with_gradient_of
from .layout import expand_clone, fillpad, repeat_each, reshape_corner
from .packed import RUN, Packed, check_words, unpacked
from .quantized import Quantized, code_bits, factors_of, unrounded, zero_padded
from .windows import view


def suits_engine(left: Any, weight: Packed) -> bool:
    check_words(weight)
    is_wide = not isinstance(left, Quantized | Packed) and as_tensor(left).dtype is DT_DOUBLE
    return weight.words.dim == 3 and not is_wide


def _codes_and_scales(left: Any) -> list[Tensor] | None:
    """If integer dot products can take it: INT8 codes, and a scale for each run of 32."""
    if not isinstance(left, Quantized):
        return None
    code_bits(left)
    scale, offset = factors_of(left)
    runs = (left.shape[-1] + RUN - 1) // RUN
    if left.codes.dtype is not DT_INT8 or left.zero_point or offset:
        return None
    parts = []
    for values, group in scale:
        wide = cast(values, DT_FP32)
        if is_constant(values.shape[-1], 1):
            parts.append(expand_clone(wide, [*values.shape[:-1], runs]))
        elif isinstance(group, int) and group % RUN == 0:
            parts.append(repeat_each(wide, group // RUN)[..., :runs])
        else:
            return None
    return [left.codes, functools.reduce(operator.mul, parts)]


def _operands_of(left: Any) -> list[Tensor]:
    if isinstance(left, Quantized | Packed):
        return _codes_and_scales(left) or [left.dequantize()]
    return [cast(cast(left, left.dtype), DT_FP32)]


def packed_matmul(left: Any, weight: Packed) -> Tensor:
    """`left @ weight.T`, in FP32."""
    operands, (words, layout) = _operands_of(left), weight
    check_rank(operands[0], range(1, 8), "the left operand of matmul")
    (*outer, k), (outputs, inputs) = operands[0].shape, weight.shape
    require(k == inputs, ErrorKind.Shape, "matmul cannot multiply: the inner sizes differ, being {} and {}", k, inputs)
    for dim in (1, 2):
        is_whole = words.valid_shape[dim] == words.shape[dim]
        require(is_whole, ErrorKind.Shape, "the blocks of a Packed matrix must be wholly valid")
    valid_rows = list(map(_symbolic.min, operands[0].valid_shape[:-1], operands[-1].valid_shape[:-1]))
    width = inputs + layout.spare_columns

    def as_matrix(operand: Tensor, columns: Int) -> Tensor:
        rows = view(operand, valid_shape=[*valid_rows, operand.valid_shape[-1]])
        if len(outer) != 1:
            rows = reshape_corner(fillpad(rows), [product(outer), rows.shape[-1]])
        return zero_padded(rows, None, columns)

    a, *scales = map(as_matrix, operands, (width, width // RUN))
    values = Quantized(a, scales[0], group_size=RUN).dequantize() if scales else a
    if scales and (source := unrounded(left)) is not None:
        values = with_gradient_of(values, as_matrix(source, width))
    decomposition = wrap(builder().matmul(values._value, unpacked(weight).dequantize()._value, False, True))
    fields = ([(storage_dtype(dtype), group) for dtype, group in each] for each in (layout.scale, layout.offset))
    tensors = [each._value for each in (a, words, *scales, decomposition)]
    total = wrap(builder().packed_matmul(tensors, layout.bits, layout.zero_point, layout.table, *fields))[:, :outputs]
    if len(outer) == 1:
        return as_tensor(total)
    return view(reshape_corner(fillpad(total), [*outer, outputs]), valid_shape=[*valid_rows, total.valid_shape[1]])
