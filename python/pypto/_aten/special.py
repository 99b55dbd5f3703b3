"""Special functions that the language lacks. Sums that cancel are formed in DOUBLE."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from pypto._ops import casting, unary
from pypto._ops.binary import where
from pypto._ops.core import Tensor, relabel, widened
from pypto._ops.gradients import detach, with_backward, with_gradient_of
from pypto._types import DT_DOUBLE, DT_INT16, DT_INT32, DT_INT64, bytes_of

from .operands import promoted, real, rounded
from .table import Kind, NotLowered, lowers

aten, prims = torch.ops.aten, torch.ops.prims

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
"""B2, B4 and so on. With these, Stirling's series is within 1e-16 from `_SHIFT` on."""
_SHIFT = 10


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The lowest power comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _reflected(input: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The input; an argument that is not negative; and pi times the distance from the nearest integer."""
    x = relabel(rounded(input), DT_DOUBLE)
    return x, where(x < 0, 1 - x, x), relabel((x - unary.round(x)) * math.pi, widened(real(input)).dtype)


@lowers(Kind.POINTWISE, aten.lgamma.default, prims.lgamma.default)
def lgamma(input: Tensor) -> Tensor:
    x, y, angle = _reflected(input)
    z, rising = where(y < _SHIFT, y + _SHIFT, y), y
    for step in range(1, _SHIFT):
        rising = rising * (y + step)
    series = _polynomial(1 / (z * z), [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]) / z
    direct = (z - 0.5) * (unary.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    direct = where((y == 1) | (y == 2), 0, direct - unary.log(where(y < _SHIFT, rising, 1)))
    mirrored = math.log(math.pi) - unary.log(abs(unary.sin(angle))) - direct
    result = where(unary.isinf(x), math.inf, where(x < 0, mirrored, direct))
    return with_backward(result, input, lambda grad: grad * digamma(input))


@lowers(Kind.POINTWISE, aten.digamma.default, prims.digamma.default)
def digamma(input: Tensor) -> Tensor:
    x, y, angle = _reflected(input)
    z = y + _SHIFT
    direct = unary.log(z) - 0.5 / z - _polynomial(1 / (z * z), [0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))])
    for step in range(_SHIFT):
        direct = direct - 1 / (y + step if step else y)
    result = where(x < 0, where(angle == 0, math.nan, direct - math.pi / unary.tan(angle)), direct)
    return with_gradient_of(result, direct - where(x < 0, math.pi / unary.tan(where(x < 0, angle, 1.0)), 0.0))


@lowers(Kind.POINTWISE, aten.erfinv.default, prims.erf_inv.default)
def erfinv(input: Tensor) -> Tensor:
    y = widened(real(rounded(input)))
    size = abs(y)
    # Winitzki's approximation is within 0.2%, and each of Halley's steps triples the digits.
    logarithm, a = unary.log1p(-size * size), 0.147
    middle = logarithm / 2 + 2 / (math.pi * a)
    x = unary.sqrt(logarithm / -a / (unary.sqrt(middle * middle - logarithm / a) + middle))
    for _ in range(2 if y.dtype is DT_DOUBLE else 1):
        error = where(size < 0.5, unary.erf(x) - size, (1 - size) - unary.erfc(x))
        x = x - error / (unary.exp(-x * x) * (2 / math.sqrt(math.pi)) + x * error)
    result = casting.copysign(where(size == 1, math.inf, x), y)
    # The inverse function's Taylor polynomial, in a step that is zero but has the input's gradient.
    root = detach(result)
    step = (y - detach(y)) * (math.sqrt(math.pi) / 2) * unary.exp(root * root)
    return with_gradient_of(result, step + where(size < 1, root, 0.0) * step * step)


@lowers(Kind.POINTWISE, aten.nextafter.default, prims.nextafter.default)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    a, b = map(rounded, promoted(input, other))
    integers = {2: DT_INT16, 4: DT_INT32, 8: DT_INT64}.get(bytes_of(a.dtype))
    if integers is None:
        raise NotLowered("nextafter takes floats of at least 16 bits")
    start = where(a == 0, casting.copysign(a, b), a)
    bits = casting.bitcast(start, integers)
    moved = casting.bitcast(where((a == 0) | ((a < b) == (a > 0)), bits + 1, bits - 1), a.dtype)
    result = where(unary.isnan(a) | unary.isnan(b), math.nan, where(a == b, b, moved))
    return with_gradient_of(result, where(a == b, 0.0, a))
