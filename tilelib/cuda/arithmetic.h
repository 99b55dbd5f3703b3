// The elementwise ops, on compute types, and the helpers of index expressions.
#pragma once

#include "cuda/numbers.h"

namespace tl {

TL_INLINE i64 min(i64 a, i64 b) { return a < b ? a : b; }
TL_INLINE i64 max(i64 a, i64 b) { return a > b ? a : b; }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TL_OF_ONE(name)                              \
  TL_INLINE f32 name(f32 a) { return ::name##f(a); } \
  TL_INLINE f64 name(f64 a) { return ::name(a); }
#define TL_OF_TWO(name)                                        \
  TL_INLINE f32 name(f32 a, f32 b) { return ::name##f(a, b); } \
  TL_INLINE f64 name(f64 a, f64 b) { return ::name(a, b); }
// Signed integers would not be promised to wrap.
#define TL_WRAPPING(name, op)                                          \
  template <class T>                                                   \
  TL_INLINE T name(T a, T b) {                                         \
    if constexpr (kIsFloat<T>) return a op b;                          \
    return static_cast<T>(static_cast<u64>(a) op static_cast<u64>(b)); \
  }
#define TL_OPERATOR(name, Result, op) \
  template <class T>                  \
  TL_INLINE Result name(T a, T b) {   \
    return a op b;                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
TL_OF_ONE(floor) TL_OF_ONE(ceil) TL_OF_ONE(trunc) TL_OF_ONE(rint) TL_OF_ONE(sqrt) TL_OF_ONE(cbrt)
TL_OF_ONE(exp) TL_OF_ONE(exp2) TL_OF_ONE(expm1) TL_OF_ONE(log) TL_OF_ONE(log2) TL_OF_ONE(log10) TL_OF_ONE(log1p)
TL_OF_ONE(sin) TL_OF_ONE(cos) TL_OF_ONE(tan) TL_OF_ONE(asin) TL_OF_ONE(acos) TL_OF_ONE(atan)
TL_OF_ONE(sinh) TL_OF_ONE(cosh) TL_OF_ONE(tanh) TL_OF_ONE(asinh) TL_OF_ONE(acosh) TL_OF_ONE(atanh)
TL_OF_ONE(erf) TL_OF_ONE(erfc) TL_OF_TWO(fmod) TL_OF_TWO(pow) TL_OF_TWO(atan2) TL_OF_TWO(hypot)
TL_WRAPPING(add, +) TL_WRAPPING(sub, -) TL_WRAPPING(mul, *)
TL_OPERATOR(div, T, /) TL_OPERATOR(bit_and, T, &) TL_OPERATOR(bit_or, T, |) TL_OPERATOR(bit_xor, T, ^)
TL_OPERATOR(eq, bool, ==) TL_OPERATOR(ne, bool, !=) TL_OPERATOR(lt, bool, <) TL_OPERATOR(le, bool, <=)
// clang-format on

#undef TL_OF_ONE
#undef TL_OF_TWO
#undef TL_WRAPPING
#undef TL_OPERATOR

                            template <class T>
                            TL_INLINE bool is_nan(T a) {
  return a != a;  // NOLINT(misc-redundant-expression)
}

template <class T>
TL_INLINE bool is_negative(T a) {
  return T(-1) < T(1) && a < T(0);
}

template <class T>
TL_INLINE T neg(T a) {
  return kIsFloat<T> ? -a : sub(T(0), a);
}

TL_INLINE f32 abs(f32 a) { return ::fabsf(a); }
TL_INLINE f64 abs(f64 a) { return ::fabs(a); }
template <class T>
TL_INLINE T abs(T a) {
  return is_negative(a) ? neg(a) : a;
}

TL_INLINE bool bit_not(bool a) { return !a; }
template <class T>
TL_INLINE T bit_not(T a) {
  return ~a;
}

template <class T>
TL_INLINE T rsqrt(T a) {
  return 1 / sqrt(a);
}

/// It never overflows, so subnormal results survive.
template <class T>
TL_INLINE T sigmoid(T a) {
  const T small = exp(-abs(a));
  return (a < 0 ? small : 1) / (1 + small);
}

template <class T>
TL_INLINE T maximum(T a, T b) {
  return is_nan(a) || a >= b ? a : b;
}
template <class T>
TL_INLINE T minimum(T a, T b) {
  return is_nan(a) || a <= b ? a : b;
}

template <class T>
TL_INLINE T select(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class T>
TL_INLINE T fmod(T a, T b) {
  return b == 0 || (is_negative(b) && b == T(-1)) ? 0 : a % b;
}

template <class T>
TL_INLINE T mod(T a, T b) {
  const T rest = fmod(a, b);
  return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
}

template <class T>
TL_INLINE T floored_quotient(T a, T b) {
  if constexpr (kIsFloat<T>) {
    if (b == 0) return a / b;
    const f64 rest = fmod(a, b);
    const f64 whole = ::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    return static_cast<T>(whole == 0 ? ::copysign(0.0, f64{a / b}) : whole);
  } else {
    if (b == 0 || (is_negative(b) && b == T(-1))) return b == 0 ? 0 : neg(a);
    return a / b - (a % b != 0 && is_negative(a) != is_negative(b) ? 1 : 0);
  }
}

/// Of indices, which nearly always fit 32 bits, where a GPU divides several times faster.
TL_INLINE i64 floor_div(i64 a, i64 b) {
  if (b > 0 && (b & (b - 1)) == 0) return a >> (63 - __builtin_clzll(b));
  return b != 0 && static_cast<u64>(a | b) >> 32 == 0 ? static_cast<u32>(a) / static_cast<u32>(b)
                                                      : floored_quotient(a, b);
}

template <class T>
TL_INLINE T pow(T base, T exponent) {
  if (is_negative(exponent) && abs(base) != 1) return 0;
  T power = 1;
  for (u64 rest = is_negative(exponent) ? 0 - static_cast<u64>(exponent) : exponent; rest > 0;
       rest /= 2, base = mul(base, base)) {
    if (rest % 2 == 1) power = mul(power, base);
  }
  return power;
}

template <class T>
TL_INLINE T gcd(T a, T b) {
  u64 larger = is_negative(a) ? 0 - static_cast<u64>(a) : a;
  for (u64 smaller = is_negative(b) ? 0 - static_cast<u64>(b) : b; smaller != 0;) {
    const u64 rest = larger % smaller;
    larger = smaller;
    smaller = rest;
  }
  return static_cast<T>(larger);
}

template <class T>
TL_INLINE T shift_left(T a, T count) {
  return static_cast<u64>(count) >= 8 * sizeof(T) ? 0 : static_cast<T>(static_cast<u64>(a) << count);
}
template <class T>
TL_INLINE T shift_right(T a, T count) {
  return static_cast<u64>(count) >= 8 * sizeof(T) ? (is_negative(a) ? T(-1) : 0) : a >> count;
}

}  // namespace tl
