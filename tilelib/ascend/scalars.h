// What the scalar unit computes: indices, and the elementwise operations that the vector unit lacks. Those have their
// names in the op table, and take `float`, `f64` or a 32- or 64-bit integer. Signed integers must wrap (-fwrapv).
#pragma once

#include <type_traits>

#include "doubles.h"

namespace tl::npu {

using i64 = std::int64_t;

TL_DEVICE i64 min(i64 a, i64 b) { return a < b ? a : b; }
TL_DEVICE i64 max(i64 a, i64 b) { return a < b ? b : a; }

template <class T>
constexpr bool kIsReal = !std::is_integral_v<T>;

template <class T>
TL_DEVICE T nearest(Number number) {
  if constexpr (std::is_same_v<T, f64>) {
    return to_f64(number);
  } else {
    return to_f32(number);
  }
}

TL_DEVICE float abs(float a) { return same_bits<float>(same_bits<std::uint32_t>(a) & 0x7fffffff); }
template <class T>
TL_DEVICE T abs(T a) {
  return a > 0 ? a : 0 - a;
}

/// NaN if either is.
template <class T>
TL_DEVICE T maximum(T a, T b) {
  return a != a || b <= a ? a : b;  // NOLINT(misc-redundant-expression)
}
template <class T>
TL_DEVICE T minimum(T a, T b) {
  return a != a || a <= b ? a : b;  // NOLINT(misc-redundant-expression)
}

template <class T>
TL_DEVICE T round_as(Rounding rounding, T a) {
  return nearest<T>(integral(exactly(a), rounding));
}

/// The remainder with the sign of `a`. An integer divisor of 0 gives 0.
template <class T>
TL_DEVICE T fmod(T a, T b) {
  if constexpr (kIsReal<T>) {
    Number x = exactly(a);
    const Number y = exactly(b);
    if (x.kind != Number::kFinite || b != b || b == T{}) return nearest<T>({Number::kNotANumber, false, 0, 0});
    if (abs(a) < abs(b)) return a;
    for (x.digits %= y.digits; x.exponent > y.exponent;) {
      const int shift = static_cast<int>(min(x.exponent - y.exponent, 10));
      x.digits = (x.digits << shift) % y.digits;
      x.exponent -= shift;
    }
    return nearest<T>(x);
  } else {
    return b == 0 || (std::is_signed_v<T> && b + 1 == 0) ? 0 : a % b;
  }
}

template <class T>
TL_DEVICE bool opposes(T remainder, T divisor) {
  return remainder != T{} && (remainder < T{}) != (divisor < T{});
}

/// The remainder with the sign of `b`.
template <class T>
TL_DEVICE T mod(T a, T b) {
  const T remainder = fmod(a, b);
  return opposes(remainder, b) ? remainder + b : remainder;
}

template <class T>
TL_DEVICE T floor_div(T a, T b) {
  const T remainder = fmod(a, b);
  if constexpr (kIsReal<T>) {
    if (b == T{}) return a / b;
    T quotient = round_as(Rounding::NearestAway, (a - remainder) / b);
    if (opposes(remainder, b)) quotient = quotient - nearest<T>(exactly(1));
    return quotient == T{} ? nearest<T>({Number::kFinite, exactly(a / b).negative, 0, 0}) : quotient;
  } else {
    if (b == 0 || (std::is_signed_v<T> && b + 1 == 0)) return a * b;
    return opposes(remainder, b) ? a / b - 1 : a / b;
  }
}
TL_DEVICE i64 floor_div(i64 a, i64 b) { return b > 0 ? a / b - (a % b < 0 ? 1 : 0) : floor_div<i64>(a, b); }

template <class T>
TL_DEVICE T gcd(T a, T b) {
  std::uint64_t x = exactly(a).digits;
  for (std::uint64_t y = exactly(b).digits; y != 0;) {
    const std::uint64_t rest = x % y;
    x = y;
    y = rest;
  }
  return static_cast<T>(x);
}

template <class T>
TL_DEVICE T shift_left(T a, T count) {
  return static_cast<std::uint64_t>(count) < 8 * sizeof(T) ? static_cast<T>(static_cast<std::uint64_t>(a) << count) : 0;
}
template <class T>
TL_DEVICE T shift_right(T a, T count) {
  return static_cast<std::uint64_t>(count) < 8 * sizeof(T) ? a >> count : a >> (8 * sizeof(T) - 1) >> 1;
}

TL_DEVICE float pow(float a, float b) { return to_f32(exactly(pow(to_f64(exactly(a)), to_f64(exactly(b))))); }
TL_DEVICE float cbrt(float a) { return to_f32(exactly(cbrt(to_f64(exactly(a))))); }

/// A negative exponent truncates the result.
template <class T>
TL_DEVICE T pow(T base, T exponent) {
  const Number times = exactly(exponent);
  if (times.negative && exactly(base).digits != 1) return 0;
  T result = 1;
  for (std::uint64_t rest = times.digits; rest != 0; rest /= 2, base *= base) {
    if (rest % 2 == 1) result *= base;
  }
  return result;
}

/// The 32 binary places of 2 / pi that end at place `last`.
TL_DEVICE std::uint64_t places_of_two_over_pi(int last) {
  const std::uint64_t words[] = {0, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
  return ((words[last / 32] << 32 | words[last / 32 + 1]) >> (32 - last % 32)) & 0xffffffff;
}

/// The sine of `angle` plus some quarter turns. The reduction is Payne and Hanek's, so it holds for any angle.
TL_DEVICE float turned_sine(float angle, int quarters) {
  const Number number = exactly(angle);
  if (number.kind != Number::kFinite) return angle - angle;  // NOLINT(misc-redundant-expression)
  float rest = angle;
  if (abs(angle) > 0.78F) {
    // In quarter turns, with 62 binary places.
    std::uint64_t turns = (number.digits * places_of_two_over_pi(number.exponent + 30) << 32) +
                          number.digits * places_of_two_over_pi(number.exponent + 62) +
                          (number.digits * places_of_two_over_pi(number.exponent + 94) >> 32);
    if (number.negative) turns = 0 - turns;
    const std::uint64_t nearest_quarter = (turns + (1ULL << 61)) >> 62;
    quarters += static_cast<int>(nearest_quarter);
    const f64 quarter_turn_unit{0x3c1921fb54442d18};
    rest = to_f32(exactly(whole(static_cast<i64>(turns - (nearest_quarter << 62))) * quarter_turn_unit));
  }
  const float z = rest * rest;
  const float sine = z == 0 ? rest : rest + rest * z * (-0.16666655F + z * (0.008332189F - z * 0.00019518283F));
  const float cosine = 1 + z * (-0.5F + z * (0.041666646F + z * (-0.001388731F + z * 2.4432327e-05F)));
  const float value = (quarters & 1) != 0 ? cosine : sine;
  return (quarters & 2) != 0 ? -value : value;
}

TL_DEVICE float sin(float a) { return turned_sine(a, 0); }
TL_DEVICE float cos(float a) { return turned_sine(a, 1); }
TL_DEVICE float tan(float a) { return sin(a) / cos(a); }

}  // namespace tl::npu
