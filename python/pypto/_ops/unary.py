"""Functions of one tensor, element by element."""

from __future__ import annotations

import math

from pypto._types import (
    DT_BOOL,
    DT_DOUBLE,
    DT_INT32,
    DT_INT64,
    DT_UINT64,
    LogBaseType,
    PrecisionType,
    storage_dtype,
)
from tilewright._core import ErrorKind

from .core import (
    Tensor,
    apply,
    as_tensor,
    builder,
    constant,
    fail,
    is_float,
    promoted,
    relabel,
    value_of,
    widened,
    wrap,
)


def abs(input: Tensor) -> Tensor:
    """The absolute value."""
    return apply("abs", input)


def neg(input: Tensor) -> Tensor:
    """The negative. Integers wrap."""
    return apply("neg", input)


def ceil(input: Tensor) -> Tensor:
    """The least integral value that is not smaller. Integers pass through."""
    return apply("ceil", input)


def floor(input: Tensor) -> Tensor:
    """The greatest integral value that is not larger. Integers pass through."""
    return apply("floor", input)


def trunc(input: Tensor) -> Tensor:
    """The integral part. Integers pass through."""
    return apply("trunc", input)


def exp(input: Tensor, precision_type: PrecisionType = PrecisionType.INTRINSIC) -> Tensor:
    """`e ** input`."""
    return apply("exp", input)


def exp2(input: Tensor) -> Tensor:
    """`2 ** input`."""
    return apply("exp2", input)


def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, precise near zero."""
    return apply("expm1", input)


def log2(input: Tensor, precision_type: PrecisionType = PrecisionType.INTRINSIC) -> Tensor:
    """The logarithm to base 2: -inf at zero, and NaN below."""
    return apply("log2", input)


def log10(input: Tensor, precision_type: PrecisionType = PrecisionType.INTRINSIC) -> Tensor:
    """The logarithm to base 10: -inf at zero, and NaN below."""
    return apply("log10", input)


def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, precise near zero."""
    return apply("log1p", input)


def sqrt(input: Tensor, precision_type: PrecisionType = PrecisionType.INTRINSIC) -> Tensor:
    """The square root."""
    return apply("sqrt", input)


def rsqrt(input: Tensor, precision_type: PrecisionType = PrecisionType.INTRINSIC) -> Tensor:
    """`1 / sqrt(input)`."""
    return apply("rsqrt", input)


def cbrt(input: Tensor) -> Tensor:
    """The real cube root, with the sign of the input."""
    return apply("cbrt", input)


def erf(input: Tensor) -> Tensor:
    """The error function."""
    return apply("erf", input)


def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, precise for large inputs."""
    return apply("erfc", input)


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return apply("sigmoid", input)


def sin(input: Tensor) -> Tensor:
    """The sine of radians."""
    return apply("sin", input)


def cos(input: Tensor) -> Tensor:
    """The cosine of radians."""
    return apply("cos", input)


def tan(input: Tensor) -> Tensor:
    """The tangent of radians."""
    return apply("tan", input)


def asin(input: Tensor) -> Tensor:
    """The inverse sine, from -pi/2 to pi/2."""
    return apply("asin", input)


def acos(input: Tensor) -> Tensor:
    """The inverse cosine, from 0 to pi."""
    return apply("acos", input)


def atan(self: Tensor) -> Tensor:
    """The inverse tangent, from -pi/2 to pi/2."""
    return apply("atan", self)


def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return apply("sinh", input)


def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return apply("cosh", input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return apply("tanh", input)


def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return apply("asinh", input)


def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return apply("acosh", input)


def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    return apply("atanh", input)


def bitwise_not(input: Tensor) -> Tensor:
    """Every bit inverted. For integers and BOOL."""
    return apply("bit_not", input)


def log(input: Tensor, precision_type: PrecisionType | LogBaseType = PrecisionType.INTRINSIC) -> Tensor:
    """The natural logarithm, or that to the `LogBaseType` given in place of a precision."""
    if precision_type is LogBaseType.LOG_2:
        return log2(input)
    return log10(input) if precision_type is LogBaseType.LOG_10 else apply("log", input)


def reciprocal(input: Tensor, precision_type: PrecisionType = PrecisionType.HIGH_PRECISION) -> Tensor:
    """`1 / input`."""
    return apply("div", 1, input)


def round(input: Tensor, decimals: int = 0) -> Tensor:
    """Rounds to that many decimals, with ties to even. A negative count rounds to tens, hundreds and so on."""
    decimals = constant(decimals, "decimals")
    if decimals == 0 or (decimals > 0 and not is_float(input)):
        return apply("rint", input)
    most = (308 if input.dtype is DT_DOUBLE else 38) if is_float(input) else 18
    if not -most <= decimals <= most:
        fail(ErrorKind.Value, f"decimals must be from {-most} to {most} for {input.dtype.name}, but it is {decimals}")
    if decimals > 0:
        return apply("rint", input * 10.0**decimals) / 10.0**decimals
    if is_float(input):
        return apply("rint", input / 10.0**-decimals) * 10.0**-decimals
    unit = 10**-decimals
    wide = input if input.dtype is DT_UINT64 else relabel(input, DT_INT64)
    units = wide // unit
    return relabel((units + (wide % unit + units % 2 > unit // 2)) * unit, promoted(input))


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1, in the input's dtype. NaN gives 0."""
    steps = relabel(as_tensor(input) > 0, DT_INT32) - relabel(input < 0, DT_INT32)
    return relabel(steps, promoted(input))


def isnan(self: Tensor) -> Tensor:
    """True where the element is NaN."""
    return apply("ne", self, self)


def isinf(input: Tensor) -> Tensor:
    """True where the element is an infinity."""
    return abs(widened(input)) == math.inf


def isfinite(self: Tensor) -> Tensor:
    """True where the element is neither NaN nor an infinity."""
    return abs(widened(self)) < math.inf


def signbit(input: Tensor) -> Tensor:
    """True for negative numbers and -0.0, and false for any NaN."""
    if not is_float(input):
        return input < 0
    wide = widened(input)
    bits = builder().bitcast(wide._value, storage_dtype(DT_INT64 if wide.dtype is DT_DOUBLE else DT_INT32))
    return (wrap(bits) < 0) & ~isnan(wide)


def logical_not(input: Tensor) -> Tensor:
    """True where the element is zero."""
    return ~relabel(input, DT_BOOL)


def clone(input: Tensor) -> Tensor:
    """A copy, which later writes to the input do not change."""
    return wrap(builder().clone(value_of(input)))
