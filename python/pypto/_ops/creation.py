"""Tensors made from nothing, or from their positions."""

from __future__ import annotations

import math
from typing import Any

from pypto import _symbolic
from pypto._types import (
    DT_DOUBLE,
    DT_FP32,
    DT_INT32,
    DT_INT64,
    FLOATS,
    DataType,
    Element,
    storage_dtype,
)
from tilewright._core import ErrorKind, Rounding

from .binary import where
from .core import (
    Int,
    Ints,
    Operand,
    Tensor,
    apply,
    builder,
    check_rank,
    element_type,
    fail,
    integer,
    integers,
    is_tensor,
    operand,
    optional_syms,
    promoted,
    relabel,
    require,
    sym,
    syms,
    value_of,
    wrap,
)
from .layout import unsqueeze


def full(size: Ints, fill_value: Operand, dtype: DataType | None = None, *, valid_shape: Ints | None = None) -> Tensor:
    """A tensor with one value everywhere. Without a dtype, a float gives FP32 and an int INT32."""
    kind = element_type(promoted(fill_value) if dtype is None else dtype)
    return wrap(builder().full(syms(size), operand(fill_value), kind, optional_syms(valid_shape)))


def _filled(size: tuple[Any, ...], value: int, dtype: DataType | None) -> Tensor:
    if size and isinstance(size[-1], DataType):
        size, dtype = size[:-1], size[-1]
    return full(
        size[0] if len(size) == 1 and isinstance(size[0], (list, tuple)) else size,
        value,
        DT_FP32 if dtype is None else dtype,
    )


def zeros(*size: Int | Ints, dtype: DataType | None = None) -> Tensor:
    """A tensor of zeros, FP32 by default. The shape is given as several sizes or as one list."""
    return _filled(size, 0, dtype)


def ones(*size: Int | Ints, dtype: DataType | None = None) -> Tensor:
    """A tensor of ones, FP32 by default. The shape is given as several sizes or as one list."""
    return _filled(size, 1, dtype)


def ramp(shape: Ints, steps: Ints, start: Int = 0, dtype: DataType = DT_INT32) -> Tensor:
    return wrap(builder().ramp(syms(shape), sym(start), syms(steps), storage_dtype(dtype)))


def arange(start: Any = None, end: Any = None, step: Any = 1, *, dtype: DataType | None = None) -> Tensor:
    """`arange(end)` or `arange(start, end, step)`: the values of that range, as INT32, or FP32 if any is a float."""
    if end is None:
        start, end = 0, start
    bounds = [each.value if isinstance(each, Element) else each for each in (0 if start is None else start, end, step)]
    if promoted(*bounds) in FLOATS:
        values, default = _float_range(*bounds), DT_FP32
    else:
        values, default = _integer_range(*integers(bounds), narrow=dtype in (None, DT_INT32)), DT_INT32
    return wrap(builder().cast(values._value, element_type(dtype or default), Rounding.Default, False))


def _integer_range(start: Int, end: Int, step: Int, *, narrow: bool) -> Tensor:
    require(step != 0, ErrorKind.Value, "the step of arange cannot be 0")
    count = _symbolic.max(-((start - end) // step), 0)
    if narrow:
        for value in (start, start + _symbolic.max(count - 1, 0) * step):
            text = "arange reaches {}, which does not fit in DT_INT32; pass dtype=pypto.DT_INT64"
            require(_symbolic.max(value + 1, -value) <= 2**31, ErrorKind.Value, text, value)
    return ramp([count], [step], start, DT_INT32 if narrow else DT_INT64)


def _float_range(start: Any, end: Any, step: Any) -> Tensor:
    if all(not is_tensor(each) and _symbolic.is_known(each) for each in (start, end, step)):
        # Specialising on float arguments keeps the length static.
        start, end, step = float(start), float(end), float(step)
    if isinstance(step, (int, float)) and step == 0:
        fail(ErrorKind.Value, "the step of arange cannot be 0")
    count: Int
    if all(isinstance(each, (int, float)) for each in (start, end, step)):
        if not all(map(math.isfinite, (start, end, step, (end - start) / step))):
            fail(ErrorKind.Value, f"arange needs a finite range, but got {start}, {end} and {step}")
        count = max(math.ceil((end - start) / step), 0)
    else:
        steps = apply("ceil", apply("div", apply("sub", end, start), step))
        builder().check_that(operand(abs(steps) < math.inf), "arange needs a finite range and a step that is not 0")
        count = _symbolic.max(relabel(steps, DT_INT64).item(), 0)
    return apply("add", relabel(ramp([count], [1], dtype=DT_INT64), DT_DOUBLE) * step, start)


def one_hot(input: Tensor, num_classes: Int) -> Tensor:
    """An INT64 tensor with a new last dim, which has a 1 at each index. An index out of range raises IndexError."""
    builder().check_indices(value_of(input), sym(num_classes), "{} classes")
    return relabel(relabel(unsqueeze(input, -1), DT_INT32) == arange(num_classes), DT_INT64)


def _above_diagonal(input: Tensor) -> Tensor:
    check_rank(input, range(2, 9), "the input of tril or triu")
    return ramp(input.shape[-2:], [-1, 1])


def tril(input: Tensor, diagonal: Int = 0) -> Tensor:
    """The last two dims with zeros above that diagonal. Positive diagonals lie above the main one."""
    return where(_above_diagonal(input) <= integer(diagonal), input, zeros(dtype=input.dtype))


def triu(input: Tensor, diagonal: Int = 0) -> Tensor:
    """The last two dims with zeros below that diagonal. Positive diagonals lie above the main one."""
    return where(_above_diagonal(input) >= integer(diagonal), input, zeros(dtype=input.dtype))
