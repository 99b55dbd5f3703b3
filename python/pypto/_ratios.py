"""Exact arithmetic on ratios of integers, known or symbolic."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

_LARGEST = 2**63 - 1


class Ratio(NamedTuple):
    """Each part is an int or a SymbolicScalar. The denominator may be negative, but not zero."""

    numerator: Any
    denominator: Any = 1

    def floor(self) -> Any:
        return self.numerator // self.denominator

    def ceil(self) -> Any:
        return -(-self.numerator // self.denominator)

    def trunc(self) -> Any:
        return _extreme("max", self.floor(), 0) + _extreme("min", self.ceil(), 0)

    def rint(self) -> Any:
        rest = abs(self.numerator % self.denominator)
        return self.floor() + (rest + self.floor() % 2 > abs(self.denominator) - rest)

    def __abs__(self) -> Ratio:
        return Ratio(abs(self.numerator), abs(self.denominator))

    @property
    def is_dyadic(self) -> bool:
        """Whether its denominator is a power of two, so that a float holds it exactly."""
        return isinstance(self.denominator, int) and self.denominator.bit_count() == 1


def _extreme(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b) if name == "min" else max(a, b)
    return getattr(b, name)(a) if isinstance(a, int) else getattr(a, name)(b)


def _fits(*parts: Any) -> bool:
    return all(abs(part) <= _LARGEST for part in parts if isinstance(part, int))


def _with_positive_denominator(ratio: Ratio) -> Ratio:
    return Ratio(ratio.numerator * (1 - 2 * (ratio.denominator < 0)), abs(ratio.denominator))


def _combined(name: str, a: Ratio, b: Ratio) -> Ratio | None:
    if name == "mul":
        return Ratio(a.numerator * b.numerator, a.denominator * b.denominator)
    if name in ("min", "max"):
        a, b = _with_positive_denominator(a), _with_positive_denominator(b)
    to_left, to_right = b.denominator, a.denominator
    if isinstance(to_left, int) and isinstance(to_right, int):
        shared = math.gcd(to_left, to_right)
        to_left, to_right = to_left // shared, to_right // shared
    left, right, common = a.numerator * to_left, b.numerator * to_right, a.denominator * to_left
    if not _fits(left, right):
        return None
    match name:
        case "add":
            return Ratio(left + right, common)
        case "sub":
            return Ratio(left - right, common)
        case "truediv":
            return Ratio(left, right)
        case "floordiv":
            return Ratio(left // right)
        case "mod":
            return Ratio(left % right, common)
        case "min" | "max":
            return Ratio(_extreme(name, left, right), common)
    return None


def combine(name: str, a: Ratio | None, b: Ratio | None) -> Ratio | None:
    """The function of that name in `operator`, or `min` or `max`. None where no ratio of 64-bit integers is known."""
    if a is None or b is None or not _fits(*a, *b):
        return None
    if name in ("truediv", "floordiv", "mod") and isinstance(b.numerator, int) and b.numerator == 0:
        return None
    ratio = _combined(name, a, b)
    return ratio if ratio and _fits(*ratio) else None


def compare(name: str, a: Ratio, b: Ratio) -> Any:
    """`eq`, `ne`, `lt` or `le`, with no product that could overflow. None unless one side is an integer."""
    if not any(isinstance(each.denominator, int) and each.denominator == 1 for each in (a, b)):
        return None
    if name == "lt":
        return a.floor() < b.ceil()
    if name == "le":
        return a.ceil() <= b.floor()
    equal = (a.ceil() <= b.floor()) & (b.ceil() <= a.floor())
    return equal if name == "eq" else equal == 0
