// Conversions between all storage types, each with one rounding.
#pragma once

#include "formats.h"

namespace tl {

/// `Default` truncates from float to integer and otherwise rounds to nearest: ties go to even, or for hf8 away from
/// zero. `Odd` truncates, then sets the last bit if anything was lost, so a later, coarser rounding is still right.
enum class Rounding : u8 { Default, NearestEven, NearestAway, Floor, Ceil, Trunc, Odd };

namespace detail {

template <Rounding kMode>
constexpr bool kToEven = kMode == Rounding::Default || kMode == Rounding::NearestEven;

template <class T>
constexpr T kGreatest = static_cast<T>(~u64{0} >> (64 - 8 * sizeof(T) + kSigned<T>));
template <class T>
constexpr T kLeast = static_cast<T>(~kGreatest<T>);

template <class V>
TL_INLINE V clamp(V x, Element<V> low, Element<V> high) {
  return minimum(maximum(x, filled<V>(low)), filled<V>(high));
}

template <Rounding kMode, class V>
TL_INLINE V to_integral(V x) {
  if constexpr (kToEven<kMode>) {
    return rint(x);
  } else if constexpr (kMode == Rounding::Floor) {
    return floor(x);
  } else if constexpr (kMode == Rounding::Ceil) {
    return ceil(x);
  } else if constexpr (kMode == Rounding::Trunc) {
    return trunc(x);
  } else {
    const V whole = trunc(abs(x));
    const V lost = abs(x) - whole;
    const Mask up = kMode == Rounding::Odd ? lt(V{}, lost) & eq(trunc(whole / 2) * 2, whole) : le(filled<V>(0.5), lost);
    return with_sign_of(x, select(up, whole + 1, whole));
  }
}

/// Where a directed mode moves an inexact x away from zero.
template <Rounding kMode, class V>
TL_INLINE Mask rounds_outwards(V x) {
  return kMode == Rounding::Floor ? lt(x, V{}) : kMode == Rounding::Ceil ? lt(V{}, x) : Mask{};
}

/// The bits of x with the carry of rounding away the low kDropped, which are left as junk. Not for NaN.
template <int kDropped, Rounding kMode>
TL_INLINE Vec<i32> carry_rounding(Vec<f32> x) {
  constexpr i32 kLow = (1 << kDropped) - 1;
  const auto bits = as<Vec<i32>>(x);
  if constexpr (kToEven<kMode>) return bits + kLow / 2 + (bits >> kDropped & 1);
  if constexpr (kMode == Rounding::NearestAway) return bits + (kLow / 2 + 1);
  if constexpr (kMode == Rounding::Odd) return bits | ((bits & kLow) + kLow);
  return bits + (rounds_outwards<kMode>(x) & kLow);
}

/// Without saturation.
template <class T, Rounding kMode>
TL_INLINE Vec<f32> round_to_format(Vec<f32> x) {
  using F = Format<T>;
  if constexpr (kSame<T, bf16>) {
    return as<Vec<f32>>((carry_rounding<16, kMode>(x) | is_nan(x)) & ~0xffff);
#ifdef TL_F16_INSTRUCTIONS
  } else if constexpr (kSame<T, f16> && kToEven<kMode>) {
    return from_f16_instruction(to_f16_instruction(x));
#endif
  } else if constexpr (kSame<T, hf8> && kMode == Rounding::Default) {
    return round_to_format<T, Rounding::NearestAway>(x);
  } else {
    Vec<f32> result{};
    if constexpr (kSame<T, f8e8m0>) {
      // As in PyTorch, the sign is dropped and zero becomes the least value.
      x = at_least(abs(x), splat<f32>(F::kLeast));
      const Vec<f32> lift = select(x < 1, splat<f32>(4), splat<f32>(0.25));
      const Vec<f32> unit = as<Vec<f32>>(as<Vec<i32>>(x * lift) & as<i32>(kInfinity));
      result = to_integral<kMode>(x * lift / unit) * unit / lift;
    } else {
      const Vec<i32> exponent = clamp(exponent_of(x), F::kLeastExponent, 16);
      Vec<i32> last_place = exponent;
      if constexpr (kSame<T, hf8>) {
        last_place += (abs(exponent) < 4) + (abs(exponent) < 8) + (exponent > -16);
      } else {
        last_place -= F::kFractionBits;
      }
      result = to_integral<kMode>(x * power_of_two(-last_place)) * power_of_two(last_place);
      if constexpr (kSame<T, hf8>) result += 0.0F;
    }
    constexpr bool kNearest = kToEven<kMode> || kMode == Rounding::NearestAway;
    const Mask stops = kNearest ? Mask{} : ~rounds_outwards<kMode>(x) & (abs(x) < kInfinity);
    const Vec<f32> limit = with_sign_of(x, select(stops, splat<f32>(F::kLargest), splat<f32>(F::kOverflow)));
    return select(abs(result) > F::kLargest, limit, result);
  }
}

/// Turns a result that was rounded to nearest even into that of another mode. `excess` is how far the exact value lies
/// beyond it, away from zero, and `gap` is how far the next float does.
template <Rounding kMode, class V>
TL_INLINE V reround(V nearest, Vec<f64> excess, Vec<f64> gap) {
  const auto bits = as<SignedOf<V>>(nearest);
  const Mask short_of = lt(Vec<f64>{}, excess);
  const Mask past = lt(excess, Vec<f64>{});
  if constexpr (kMode == Rounding::NearestAway) return as<V>(select(short_of & eq(excess * 2, gap), bits + 1, bits));
  const auto truncated = select(past, bits - 1, bits);
  if constexpr (kMode == Rounding::Odd) return as<V>(select(short_of | past, truncated | 1, bits));
  const Mask outwards = rounds_outwards<kMode>(with_sign_of(nearest, filled<V>(1)));
  return as<V>(select((short_of | past) & outwards, truncated + 1, truncated));
}

template <class V>
TL_INLINE V next_outwards(V x) {
  return as<V>(as<SignedOf<V>>(x) + 1);
}

template <Rounding kMode>
TL_INLINE Vec<f32> f64_to_f32(Vec<f64> x) {
  const Vec<f32> nearest = convert<f32>(x);
  if constexpr (kToEven<kMode>) return nearest;
  const Vec<f64> size = convert<f64>(abs(nearest));
  return reround<kMode>(nearest, abs(x) - size, convert<f64>(next_outwards(abs(nearest))) - size);
}

template <Rounding kMode, class V>
TL_INLINE Vec<f64> to_f64(V v) {
  if constexpr (kFloat<Element<V>> || !kWide<V> || kToEven<kMode>) {
    return convert<f64>(v);
  } else {
    const auto magnitude = as<Vec<u64>>(abs(v));
    const Vec<f64> high = convert<f64>(magnitude >> 32 << 32);
    const Vec<f64> low = convert<f64>(magnitude << 32 >> 32);
    const Vec<f64> size = high + low;
    return reround<kMode>(select(lt(v, V{}), -size, size), low - (size - high), next_outwards(size) - size);
  }
}

template <class From, Rounding kMode>
TL_INLINE Vec<f32> to_f32(Vec<From> v) {
  if constexpr (sizeof(From) < 4 || kSame<From, f32> || (sizeof(From) == 4 && kToEven<kMode>)) {
    return convert<f32>(v);
  } else {
    return f64_to_f32<kMode>(to_f64<Rounding::Odd>(v));
  }
}

template <class To, class From, Rounding kMode, bool kSaturate>
TL_INLINE Vec<To> to_float(Vec<From> v) {
  if constexpr (kSame<To, From> && kMode != Rounding::Default && kMode != Rounding::Odd) v = to_integral<kMode>(v);
  Vec<To> x{};
  if constexpr (kSame<To, f64>) {
    x = to_f64<kMode>(v);
  } else if constexpr (kNarrowFloat<To> && kSame<From, i32>) {
    // The quick way to round to odd: 17 bits or more remain.
    x = convert<f32>(select(as<Vec<u32>>(v + (1 << 24)) >> 25 == 0, v, (v | ((v & 0xff) + 0xff)) & ~0xff));
  } else {
    x = to_f32<From, kSame<To, f32> ? kMode : Rounding::Odd>(v);
  }
  if constexpr (kSaturate) x = clamp(x, -Format<To>::kLargest, Format<To>::kLargest);
  constexpr bool kHoldsAll = sizeof(To) == 2 && sizeof(From) == 1 && !kNarrowFloat<From>;
  if constexpr (kNarrowFloat<To> && !kHoldsAll && (!kSame<To, From> || kSame<To, f8e8m0> || kSame<To, hf8>)) {
    x = round_to_format<To, kMode>(x);
  }
  return x;
}

/// An integral float, modulo the range of To. Infinities and NaN give 0.
template <class To, class V>
TL_INLINE Vec<To> low_bits(V whole) {
  using Signed = Choose<sizeof(To) == 8, i64, i32>;
  constexpr Element<V> kRange = sizeof(To) == 8 ? 0x1p64 : 0x1p32;
  const V rest = whole - rint(whole * (1 / kRange)) * kRange;
  const V half = filled<V>(kRange / 2);
  const Vec<Signed> fitting = convert<Signed>(select(lt(abs(rest), half), rest, V{}));
  return wrap<To>(as<Vec<To>>(select(eq(abs(rest), half), splat<Signed>(kLeast<Signed>), fitting)));
}

template <class To, Rounding kMode, bool kSaturate, class V>
TL_INLINE Vec<To> float_to_integer(V x) {
  const V whole = to_integral<kMode == Rounding::Default ? Rounding::Trunc : kMode>(x);
  if constexpr (kSaturate && sizeof(To) < 4) {
    return convert<i32>(select(is_nan(x), V{}, clamp(whole, kLeast<To>, kGreatest<To>)));
  } else if constexpr (kSaturate) {
    const Mask above = le(filled<V>(kGreatest<To> / 2 + 1) * 2, whole);
    const Mask below = lt(whole, filled<V>(kLeast<To>));
    return select(above, splat<To>(kGreatest<To>), select(below, splat<To>(kLeast<To>), low_bits<To>(whole)));
  } else if constexpr (sizeof(To) == 1 && !kWide<V>) {
    // From 2^31 up, an f32 is a multiple of 256.
#ifdef TL_AVX2
    return wrap<To>(__builtin_ia32_cvttps2dq256(whole));  // Whatever does not fit gives -2^31.
#else
    return wrap<To>(convert<i32>(select(abs(whole) < 0x1p31F, whole, V{})));
#endif
  } else {
    return low_bits<To>(whole);
  }
}

template <class To, class From, bool kSaturate>
TL_INLINE Vec<To> integer_to_integer(Vec<From> v) {
  constexpr bool kTooLow = static_cast<i64>(kLeast<From>) < static_cast<i64>(kLeast<To>);
  constexpr bool kTooHigh = static_cast<u64>(kGreatest<From>) > static_cast<u64>(kGreatest<To>);
  if constexpr (kSaturate && kTooLow) v = maximum(v, splat<From>(kLeast<To>));
  if constexpr (kSaturate && kTooHigh) v = minimum(v, splat<From>(kGreatest<To>));
  const Vec<To> result = convert<Compute<To>>(v);
  return !kSaturate && (kTooLow || kTooHigh) ? wrap<To>(result) : result;
}

/// The codes of the nearest values of T.
template <class T>
TL_INLINE Codes<T> round_and_encode(Vec<T> v) {
  if constexpr (!kNarrowFloat<T>) {
    return encode<T>(v);
  } else if constexpr (kSame<T, bf16>) {
    return narrow<u16, 2>(carry_rounding<16, Rounding::NearestEven>(v) | is_nan(v));
#ifdef TL_F16_INSTRUCTIONS
  } else if constexpr (kSame<T, f16>) {
    return to_f16_instruction(v);
#endif
  } else {
    return encode<T>(round_to_format<T, Rounding::Default>(v));
  }
}

}  // namespace detail

/// Out of range, a saturating cast clamps. Otherwise integers keep their low bits and floats overflow as their format
/// does. Between equal float types, any mode but `Default` and `Odd` rounds to an integral value.
template <class To, class From, Rounding kMode = Rounding::Default, bool kSaturate = false>
TL_INLINE Vec<To> cast(Vec<From> v) {
  if constexpr (kSame<To, boolean>) {
    return ne(v, Vec<From>{});
  } else if constexpr (kSame<From, boolean>) {
    return cast<To, u8, kMode, kSaturate>(v & 1);
  } else if constexpr (kFloat<To>) {
    return detail::to_float<To, From, kMode, kSaturate>(v);
  } else if constexpr (kFloat<From>) {
    return detail::float_to_integer<To, kMode, kSaturate>(v);
  } else {
    return detail::integer_to_integer<To, From, kSaturate>(v);
  }
}

template <class To, class From>
TL_INLINE Vec<To> bitcast(Vec<From> v) {
  return detail::decode<To>(as<detail::Codes<To>>(detail::encode<From>(v)));
}

}  // namespace tl
