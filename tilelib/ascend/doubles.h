// FP64 in software. The four operations and the square root are rounded correctly.
#pragma once

#include "formats.h"

namespace tl::npu {

constexpr std::uint64_t kDoubleSign = 1ULL << 63;
constexpr std::uint64_t kDoubleInfinity = 0x7ffULL << 52;
constexpr std::uint64_t kDoubleNaN = 0xfffULL << 51;

TL_DEVICE f64 whole(std::int64_t value) { return to_f64(exactly(value)); }
TL_DEVICE f64 operator-(f64 a) { return {a.bits ^ kDoubleSign}; }
TL_DEVICE f64 abs(f64 a) { return {a.bits & ~kDoubleSign}; }
TL_DEVICE bool is_nan(f64 a) { return abs(a).bits > kDoubleInfinity; }
TL_DEVICE bool is_finite(f64 a) { return abs(a).bits < kDoubleInfinity; }
TL_DEVICE bool is_zero(f64 a) { return abs(a).bits == 0; }

/// Ordered as the values are, with one zero.
TL_DEVICE std::int64_t rank_of(f64 a) {
  const auto size = static_cast<std::int64_t>(abs(a).bits);
  return a.bits >= kDoubleSign ? -size : size;
}
TL_DEVICE bool operator==(f64 a, f64 b) { return !is_nan(a) && rank_of(a) == rank_of(b); }
TL_DEVICE bool operator!=(f64 a, f64 b) { return !(a == b); }
TL_DEVICE bool operator<(f64 a, f64 b) { return !is_nan(a) && !is_nan(b) && rank_of(a) < rank_of(b); }
TL_DEVICE bool operator<=(f64 a, f64 b) { return a < b || a == b; }

/// Of a non-zero finite value, with exactly `width` digits.
TL_DEVICE Number with_digits(f64 a, int width) {
  const Number number = exactly(a);
  const int shift = width - bit_width(number.digits);
  return {Number::kFinite, number.negative, number.digits << shift, number.exponent - shift};
}

// An inexact result keeps spare digits, of which the last is odd, so that rounding it again is right.

TL_DEVICE f64 operator+(f64 a, f64 b) {
  const bool swaps = abs(a).bits < abs(b).bits;
  const f64 larger = swaps ? b : a;
  const f64 smaller = swaps ? a : b;
  if (larger.bits == (-smaller).bits) return {is_finite(larger) ? 0 : kDoubleNaN};
  if (!is_finite(larger) || is_zero(smaller)) return larger;
  Number sum = with_digits(larger, 62);
  const Number term = exactly(smaller);
  const std::uint64_t aligned = multiples(term, sum.exponent, Rounding::Odd);
  sum.digits = sum.negative == term.negative ? sum.digits + aligned : sum.digits - aligned;
  return to_f64(sum);
}
TL_DEVICE f64 operator-(f64 a, f64 b) { return a + -b; }

TL_DEVICE f64 operator*(f64 a, f64 b) {
  const std::uint64_t sign = (a.bits ^ b.bits) & kDoubleSign;
  if (is_nan(a) || is_nan(b)) return {kDoubleNaN};
  if (!is_finite(a) || !is_finite(b)) return {is_zero(a) || is_zero(b) ? kDoubleNaN : sign | kDoubleInfinity};
  if (is_zero(a) || is_zero(b)) return {sign};
  const Number x = with_digits(a, 63);
  const Number y = with_digits(b, 63);
  constexpr std::uint64_t kLow = 0xffffffff;
  const std::uint64_t low = (x.digits & kLow) * (y.digits & kLow);
  const std::uint64_t middle =
      (x.digits >> 32) * (y.digits & kLow) + (x.digits & kLow) * (y.digits >> 32) + (low >> 32);
  const std::uint64_t high = (x.digits >> 32) * (y.digits >> 32) + (middle >> 32);
  const auto inexact = static_cast<std::uint64_t>(((middle | low) & kLow) != 0);
  return to_f64({Number::kFinite, sign != 0, high | inexact, x.exponent + y.exponent + 64});
}

TL_DEVICE f64 operator/(f64 a, f64 b) {
  const std::uint64_t sign = (a.bits ^ b.bits) & kDoubleSign;
  if (is_nan(a) || is_nan(b) || (is_zero(a) && is_zero(b)) || (!is_finite(a) && !is_finite(b))) return {kDoubleNaN};
  if (!is_finite(a) || is_zero(b)) return {sign | kDoubleInfinity};
  if (!is_finite(b) || is_zero(a)) return {sign};
  const Number x = with_digits(a, 53);
  const Number y = with_digits(b, 53);
  std::uint64_t quotient = 0;
  std::uint64_t rest = x.digits;
  for (int step = 0; step < 6; ++step) {
    rest <<= 10;
    quotient = (quotient << 10) + rest / y.digits;
    rest %= y.digits;
  }
  return to_f64({Number::kFinite, sign != 0, quotient | (rest != 0 ? 1 : 0), x.exponent - y.exponent - 60});
}

TL_DEVICE f64 sqrt(f64 a) {
  if (a < whole(0)) return {kDoubleNaN};
  if (is_zero(a) || !is_finite(a)) return a;
  Number x = with_digits(a, 64);
  if (x.exponent % 2 != 0) x = with_digits(a, 63);
  std::uint64_t root = 0;
  std::uint64_t rest = 0;
  for (int step = 0; step < 58; ++step, x.digits <<= 2) {
    rest = (rest << 2) | (x.digits >> 62);
    const bool fits = rest > 4 * root;
    if (fits) rest -= 4 * root + 1;
    root = 2 * root + (fits ? 1 : 0);
  }
  return to_f64({Number::kFinite, false, root | (rest != 0 ? 1 : 0), x.exponent / 2 - 26});
}
TL_DEVICE f64 rsqrt(f64 a) { return whole(1) / sqrt(a); }

/// ln 2 in two parts, of which the first times any exponent is exact.
constexpr std::uint64_t kLn2High = 0x3fe62e42fee00000;
constexpr std::uint64_t kLn2Low = 0x3dea39ef35793c76;

TL_DEVICE f64 exp(f64 a) {
  if (!(abs(a) < whole(800))) return is_nan(a) ? a : f64{a < whole(0) ? 0 : kDoubleInfinity};
  const int doublings = to_integer<int>(exactly(a / f64{kLn2High}), Rounding::NearestEven);
  const f64 rest = a - whole(doublings) * f64{kLn2High} - whole(doublings) * f64{kLn2Low};
  // Taylor's series times 13!, so that every coefficient is an integer.
  f64 series = whole(1);
  std::int64_t coefficient = 1;
  for (int power = 13; power > 0; --power) series = series * rest + whole(coefficient *= power);
  Number result = exactly(series / whole(coefficient));
  result.exponent += doublings;
  return to_f64(result);
}

TL_DEVICE f64 log(f64 a) {
  if (is_zero(a)) return -f64{kDoubleInfinity};
  if (a < whole(0)) return {kDoubleNaN};
  if (!is_finite(a)) return a;
  const Number x = with_digits(a, 53);
  const int shift = x.digits > 0x16a09e667f3bcc ? 53 : 52;  // Leaves a factor between the roots of 1/2 and 2.
  const f64 factor = to_f64({Number::kFinite, false, x.digits, -shift});
  const f64 ratio = (factor - whole(1)) / (factor + whole(1));
  // The series of atanh, times a multiple of all its denominators.
  constexpr std::int64_t kCommon = 14549535;
  f64 series = whole(0);
  for (int odd = 21; odd > 1; odd -= 2) series = (series + whole(2 * kCommon / odd)) * (ratio * ratio);
  const f64 doublings = whole(x.exponent + shift);
  return doublings * f64{kLn2High} + (ratio + ratio + (ratio * series / whole(kCommon) + doublings * f64{kLn2Low}));
}

TL_DEVICE f64 pow(f64 base, f64 exponent) {
  const f64 one = whole(1);
  if (is_zero(exponent) || base == one) return one;
  if (is_nan(base) || is_nan(exponent)) return {kDoubleNaN};
  const bool is_whole = to_f64(integral(exactly(exponent), Rounding::Trunc)) == exponent;
  if (!is_whole && base < whole(0) && is_finite(base)) return {kDoubleNaN};
  const auto low_bits = to_integer<std::uint64_t>(exactly(abs(exponent)));
  f64 size = one;
  if (is_whole && abs(exponent) <= whole(64) && abs(base) < whole(1 << 15) && one < abs(base) * whole(1 << 15)) {
    // Exact where the result is.
    f64 square = abs(base);
    for (std::uint64_t rest = low_bits; rest != 0; rest /= 2, square = square * square) {
      if (rest % 2 == 1) size = size * square;
    }
    if (exponent < one) size = one / size;
  } else if (abs(base) != one) {
    size = exp(exponent * log(abs(base)));
  }
  return is_whole && low_bits % 2 == 1 && base.bits >= kDoubleSign ? -size : size;
}

TL_DEVICE f64 cbrt(f64 a) {
  if (is_zero(a) || !is_finite(a)) return a;
  const f64 guess = exp(log(abs(a)) / whole(3));
  const f64 root = guess + (abs(a) / (guess * guess) - guess) / whole(3);
  return a < whole(0) ? -root : root;
}

}  // namespace tl::npu
