"""Functions of several operands, which broadcast and promote as in PyTorch."""

from __future__ import annotations

from pypto._types import DT_BOOL, PrecisionType
from tilewright._core import ErrorKind

from .core import (
    Operand,
    Tensor,
    apply,
    as_tensor,
    builder,
    fail,
    is_constant,
    is_float,
    is_tensor,
    operand,
    operands,
    relabel,
    update,
    value_of,
    wrap,
)
from .gradients import with_gradient_of
from .keywords import also_named


def scaled(input: Operand, factor: Operand) -> Operand:
    if is_constant(factor, 1):
        return input
    if isinstance(input, (int, float)) and isinstance(factor, (int, float)):
        return input * factor
    return apply("mul", input, factor)


@also_named(input_tensor="input")
def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input + alpha * other`."""
    return apply("add", input, scaled(other, alpha))


@also_named(input_tensor="input")
def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input - alpha * other`."""
    return apply("sub", input, scaled(other, alpha))


@also_named(input_tensor="input")
def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    return apply("mul", input, other)


def div(input: Operand, other: Operand, precision_type: PrecisionType = PrecisionType.HIGH_PRECISION) -> Tensor:
    """True division. Integers give FP32."""
    return apply("div", input, other)


def floor_div(input: Operand, other: Operand) -> Tensor:
    """The floor of the quotient. An integer divisor of zero raises ZeroDivisionError."""
    return apply("floor_div", input, other)


def fmod(input: Operand, other: Operand, precision_type: PrecisionType = PrecisionType.HIGH_PRECISION) -> Tensor:
    """The remainder with the sign of the dividend, as in C."""
    return apply("fmod", input, other)


def remainder(input: Operand, other: Operand, precision_type: PrecisionType = PrecisionType.HIGH_PRECISION) -> Tensor:
    """The remainder with the sign of the divisor, as in Python."""
    return apply("mod", input, other)


@also_named(base="input")
def pow(input: Operand, other: Operand, precision_type: PrecisionType = PrecisionType.HIGH_PRECISION) -> Tensor:
    """`input ** other`. An integer raised to a negative integer tensor truncates towards zero."""
    return apply("pow", input, other)


def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of the two, or NaN if either is NaN."""
    return apply("maximum", input, other)


def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of the two, or NaN if either is NaN."""
    return apply("minimum", input, other)


def eq(input: Operand, other: Operand) -> Tensor:
    """`input == other`, as BOOL."""
    return apply("eq", input, other)


def ne(input: Operand, other: Operand) -> Tensor:
    """`input != other`, as BOOL."""
    return apply("ne", input, other)


def lt(input: Operand, other: Operand) -> Tensor:
    """`input < other`, as BOOL."""
    return apply("lt", input, other)


def le(input: Operand, other: Operand) -> Tensor:
    """`input <= other`, as BOOL."""
    return apply("le", input, other)


def gt(input: Operand, other: Operand) -> Tensor:
    """`input > other`, as BOOL."""
    return apply("lt", other, input)


def greater(input: Operand, other: Operand) -> Tensor:
    """`gt`, by its other name."""
    return gt(input, other)


def ge(input: Operand, other: Operand) -> Tensor:
    """`input >= other`, as BOOL."""
    return apply("le", other, input)


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """`input & other`, for integers and BOOL."""
    return apply("bit_and", input, other)


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """`input | other`, for integers and BOOL."""
    return apply("bit_or", input, other)


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """`input ^ other`, for integers and BOOL."""
    return apply("bit_xor", input, other)


def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`. A count that is negative, or as large as the dtype, gives 0."""
    return apply("shift_left", input, other)


def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`, keeping the sign. A negative or oversized count shifts every bit out."""
    return apply("shift_right", input, other)


def gcd(input: Operand, other: Operand) -> Tensor:
    """The greatest common divisor of integers."""
    return apply("gcd", input, other)


def hypot(input: Operand, other: Operand) -> Tensor:
    """`sqrt(input**2 + other**2)`, without overflow on the way."""
    return apply("hypot", input, other)


def atan2(y: Operand, x: Operand) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    return apply("atan2", y, x)


def ceil_div(self: Operand, other: Operand) -> Tensor:
    """The ceiling of the quotient. An integer divisor of zero raises ZeroDivisionError."""
    quotient = floor_div(self, other)
    return quotient + (remainder(self, other) != 0)


def logical_and(input: Operand, other: Operand) -> Tensor:
    """True where both are non-zero."""
    return _truth(input) & _truth(other)


def logical_or(input: Operand, other: Operand) -> Tensor:
    """True where either is non-zero."""
    return _truth(input) | _truth(other)


def logical_xor(input: Operand, other: Operand) -> Tensor:
    """True where just one is non-zero."""
    return _truth(input) ^ _truth(other)


def _truth(input: Operand) -> Tensor:
    return relabel(as_tensor(input), DT_BOOL) if is_tensor(input) else ne(input, 0)


def expand_exp_dif(input: Operand, other: Operand) -> Tensor:
    """`exp(input - other)`."""
    return apply("exp", sub(input, other))


def axpy_(y: Tensor, x: Operand, alpha: Operand = 1.0) -> Tensor:
    """In place, `y += alpha * x`. Returns `y`."""
    return update(y, add(y, x, alpha=alpha))


def clip(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`minimum(maximum(input, min), max)`, leaving out a bound that is None."""
    if min is None and max is None:
        return wrap(builder().clone(value_of(input)))
    raised = input if min is None else maximum(input, min)
    result = raised if max is None else minimum(raised, max)
    if not is_float(result) or not is_tensor(input):
        return result
    # As in PyTorch, an input that equals a bound shares the gradient with a tensor, and gets none against a number.
    if not is_tensor(min) and not is_tensor(max):
        tests = [test(input, bound) for test, bound in ((gt, min), (lt, max)) if bound is not None]
        return with_gradient_of(result, where(tests[0] & tests[-1], input, 0.0))
    if min is None or max is None:
        return result
    pinned = where(lt(input, min), min, where(gt(input, max), max, input))
    return with_gradient_of(result, where(eq(min, max), pinned, result))


def where(condition: Operand, input: Operand, other: Operand) -> Tensor:
    """`input` where the condition holds, and `other` elsewhere. Two Python numbers give FP32."""
    return wrap(builder().select(operand(condition), *operands(input, other)))


def check(condition: Operand, message: str = "a check failed") -> None:
    """Stops the kernel with `tilewright.CheckError` unless the condition holds, at every valid element of a tensor."""
    if not isinstance(message, str):
        fail(ErrorKind.Type, f"the message of a check must be a str, not {type(message).__name__}")
    builder().check_that(operand(condition), message.encode(errors="backslashreplace").decode().replace("\0", "\\0"))
