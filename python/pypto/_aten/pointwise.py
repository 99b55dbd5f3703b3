"""Arithmetic, comparisons, logic and math functions, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from pypto._ops import binary, casting, unary
from pypto._ops.core import Operand, Tensor, is_constant, is_float, is_tensor, relabel
from pypto._ops.creation import full
from pypto._ops.gradients import with_gradient_of
from pypto._types import DT_BOOL, DT_INT64, FLOATS, DataType, bytes_of

from .operands import converted, is_empty, promoted, promoted_to_float, real, result_type, rounded, scalar
from .table import Kind, NotLowered, lowers

aten, prims = torch.ops.aten, torch.ops.prims

_Function = Callable[..., Tensor]


def _enter(functions: dict[str, _Function], overloads: list[str], adapt: Callable[[_Function], _Function]) -> None:
    """Lowers those overloads of each ATen operator that it has, and the prim of its name if there is one."""
    for name, function in functions.items():
        packet = getattr(aten, name, None)
        found = [getattr(packet, each) for each in overloads if hasattr(packet, each)]
        if hasattr(prims, name):
            found.append(getattr(prims, name).default)
        lowers(Kind.POINTWISE, *found)(adapt(function))


def _named(module: Any, names: str) -> dict[str, _Function]:
    return {name: getattr(module, name) for name in names.split()}


def _stored_as(operand: Operand, dtype: DataType) -> Any:
    """PyTorch converts both sides of a comparison, so in UINT8, -1 equals 255."""
    if is_tensor(operand):
        return rounded(converted(operand, dtype))
    if dtype in FLOATS or dtype is DT_BOOL or bytes_of(dtype) == 8:
        return operand
    return converted(full([], operand, DT_INT64), dtype)


def _dividing(*operands: Operand) -> list[Any]:
    dividend, divisor = map(rounded, promoted(*operands))
    # With no elements, nothing is divided by zero.
    return [dividend, 1 if is_tensor(dividend) and is_empty(dividend) and not is_tensor(divisor) else divisor]


def _compared(function: _Function) -> _Function:
    def lowering(*operands: Operand) -> Tensor:
        dtype = result_type(*operands)
        return function(*[_stored_as(each, dtype) for each in operands])

    return lowering


def _on_promoted(function: _Function) -> _Function:
    return lambda *operands: function(*promoted(*operands))


def _is_infinite(input: Tensor) -> Tensor:
    return unary.isinf(input) if is_float(input) else unary.isnan(input)


def _sign_bit(input: Tensor) -> Tensor:
    return casting.copysign(1.0, input) < 0 if is_float(input) else input < 0


def _ignoring_nan(extreme: _Function) -> _Function:
    return lambda a, b: binary.where(unary.isnan(a), b, binary.where(unary.isnan(b), a, extreme(a, b)))


_ONE = ["default"]
_TWO = ["Tensor", "Scalar", "Scalar_Tensor", "Tensor_Scalar", "Tensor_Tensor"]

_enter(
    _named(unary, "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt reciprocal erf erfc sigmoid")
    | _named(unary, "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"),
    _ONE,
    lambda function: lambda input: function(real(input)),
)
_enter(_named(unary, "abs neg bitwise_not"), _ONE, lambda function: function)
_enter(
    _named(unary, "ceil floor trunc round sign isnan isfinite logical_not")
    | {"sgn": unary.sign, "isinf": _is_infinite, "signbit": _sign_bit},
    _ONE,
    lambda function: lambda input: function(rounded(input)),
)
_enter(_named(binary, "logical_and logical_or logical_xor"), _ONE, lambda function: function)
_enter(_named(binary, "eq ne lt le gt ge"), _TWO, _compared)
_enter(
    _named(binary, "mul pow bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift")
    | dict.fromkeys(["__lshift__", "shift_left"], binary.bitwise_left_shift)
    | dict.fromkeys(["__rshift__", "shift_right_arithmetic"], binary.bitwise_right_shift),
    _TWO,
    _on_promoted,
)
_enter(
    _named(binary, "fmod remainder"),
    _TWO,
    lambda function: lambda *operands: function(*_dividing(*operands)),
)
_enter(
    _named(binary, "maximum minimum gcd")
    | {"fmax": _ignoring_nan(binary.maximum), "fmin": _ignoring_nan(binary.minimum)},
    _ONE,
    _on_promoted,
)
_enter(
    _named(binary, "atan2 hypot"),
    _ONE,
    lambda function: lambda *operands: function(*promoted_to_float(*operands)),
)


@lowers(Kind.POINTWISE, aten.copysign.Tensor, aten.copysign.Scalar)
def copysign(input: Tensor, other: Operand) -> Tensor:
    return casting.copysign(*promoted_to_float(input, other))


def _with_factor(input: Operand, other: Operand, alpha: Operand) -> tuple[Operand, Operand]:
    first, second = promoted(input, other)
    if is_constant(alpha, 1):
        return first, second
    dtype = result_type(first, second)
    return first, binary.scaled(second, bool(alpha) if dtype is DT_BOOL else alpha)


@lowers(Kind.POINTWISE, aten.add.Tensor, aten.add.Scalar, prims.add.default)
def add(input: Operand, other: Operand, alpha: Operand = 1) -> Tensor:
    return binary.add(*_with_factor(input, other, alpha))


@lowers(Kind.POINTWISE, aten.sub.Tensor, aten.sub.Scalar, prims.sub.default)
def sub(input: Operand, other: Operand, alpha: Operand = 1) -> Tensor:
    return binary.sub(*_with_factor(input, other, alpha))


@lowers(Kind.POINTWISE, aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(input: Operand, other: Operand, alpha: Operand = 1) -> Tensor:
    return sub(other, input, alpha)


@lowers(
    Kind.POINTWISE,
    aten.div.Tensor,
    aten.div.Scalar,
    aten.true_divide.Tensor,
    aten.div.Tensor_mode,
    aten.div.Scalar_mode,
)
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return binary.div(*promoted_to_float(input, other))
    dividend, divisor = _dividing(input, other)
    if rounding_mode == "floor":
        return binary.floor_div(dividend, divisor)
    if is_float(dividend if is_tensor(dividend) else divisor):
        return unary.trunc(rounded(binary.div(dividend, divisor)))
    return binary.floor_div(dividend - binary.fmod(dividend, divisor), divisor)


@lowers(Kind.POINTWISE, aten.floor_divide.default, aten.floor_divide.Scalar)
def floor_divide(input: Operand, other: Operand) -> Tensor:
    return div(input, other, rounding_mode="floor")


@lowers(Kind.POINTWISE, prims.div.default)
def divide_as_in_c(input: Operand, other: Operand) -> Tensor:
    is_real = any(is_tensor(each) and is_float(each) for each in (input, other))
    return div(input, other, rounding_mode=None if is_real else "trunc")


@lowers(Kind.POINTWISE, aten.round.decimals)
def round_to_decimals(input: Tensor, *, decimals: int) -> Tensor:
    if not is_float(input):
        raise NotLowered("PyTorch rounds only floats to decimals")
    return unary.round(rounded(input), decimals)


@lowers(Kind.POINTWISE, aten.clamp.default, aten.clamp.Tensor)
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    dtype = result_type(input, *[each for each in (min, max) if each is not None])
    low, high = (relabel(each, dtype) if is_tensor(each) else each for each in (min, max))
    return binary.clip(relabel(input, dtype), low, high)


@lowers(Kind.POINTWISE, aten.where.self, prims.where.default)
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    return binary.where(condition, *promoted(input, other))


@lowers(Kind.POINTWISE, aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return binary.where(mask, scalar(value, input.dtype), input)


@lowers(Kind.POINTWISE, aten.angle.default)
def angle(input: Tensor) -> Tensor:
    x = real(input)
    return binary.where(unary.isnan(x), x, binary.where(x < 0, math.pi, full([], 0, x.dtype)))


@lowers(Kind.POINTWISE, aten.logaddexp.default)
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    a, b = promoted_to_float(input, other)
    # Equal infinities have no difference.
    result = binary.maximum(a, b) + binary.where(a == b, math.log(2), unary.log1p(unary.exp(-abs(a - b))))
    larger, smaller = binary.where(a > b, a, b), binary.where(a > b, b, a)
    return with_gradient_of(result, larger + unary.log1p(unary.exp(smaller - larger)))
