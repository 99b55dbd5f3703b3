// How each storage type is coded: from the bits in memory to a value of the compute type, and back.
#pragma once

#include "arithmetic.h"

namespace tl::detail {

/// The arithmetic type that holds the bits of T.
template <class T>
using Code = Choose<kCoded<T>, Choose<sizeof(T) == 1, u8, u16>, T>;

template <class T>
using Codes = Lanes<Code<T>>;

template <class T>
struct Format;

template <>
struct Format<f8e4m3> {
  static constexpr int kFractionBits = 3, kLeastExponent = -6, kLargestCode = 0x7e;
  static constexpr f32 kLargest = 448, kOverflow = kNaN;
};

template <>
struct Format<f8e5m2> {
  static constexpr int kFractionBits = 2, kLeastExponent = -14, kLargestCode = 0x7b;
  static constexpr f32 kLargest = 57344, kOverflow = kInfinity;
};

template <>
struct Format<f16> {
  static constexpr int kFractionBits = 10, kLeastExponent = -14, kLargestCode = 0x7bff;
  static constexpr f32 kLargest = 65504, kOverflow = kInfinity;
};

/// HiFloat8 (Luo et al., 2024). After the sign, a prefix says how the other bits are shared. `s` is the exponent's
/// sign, `e` its magnitude without the leading 1, and `f` the fraction:
///
///     11 s eee f   8 to 15     01 s e fff   2 to 3     0001 fff   0
///     10 s ee ff   4 to 7      001 s fff    1          0000 mmm   the value is 2^(m - 23)
///
/// 0x00 is the only zero, 0x80 is NaN, and what would be 1.5 * 2^15 is infinity.
template <>
struct Format<hf8> {
  static constexpr int kLeastExponent = -22, kInfinityCode = 0x6f, kNaNCode = 0x80;
  static constexpr f32 kLargest = 32768, kOverflow = kInfinity;
};

/// Powers of two, with no sign and no zero.
template <>
struct Format<f8e8m0> {
  static constexpr f32 kLeast = 0x1p-127F, kLargest = 0x1p127F, kOverflow = kNaN;
};

template <>
struct Format<bf16> {
  static constexpr f32 kLargest = 0x1.fep127F, kOverflow = kInfinity;
};

template <>
struct Format<f32> {
  static constexpr f32 kLargest = __FLT_MAX__;
};

template <>
struct Format<f64> {
  static constexpr f64 kLargest = __DBL_MAX__;
};

constexpr f32 power_of_two(int exponent) { return __builtin_bit_cast(f32, (exponent + 127) << 23); }

/// For exponents of normal numbers.
TL_INLINE Vec<f32> power_of_two(Vec<i32> exponent) { return as<Vec<f32>>((exponent + 127) << 23); }

TL_INLINE Vec<i32> exponent_of(Vec<f32> x) { return (as<Vec<i32>>(x) >> 23 & 0xff) - 127; }

/// For formats laid out as in IEEE 754. No step has a subnormal operand, which would be slow.
template <class T>
TL_INLINE Vec<f32> decode_ieee(Vec<i32> code) {
  using F = Format<T>;
  constexpr int kBits = 8 * sizeof(T);
  const Vec<i32> size = code & ((1 << (kBits - 1)) - 1);
  const auto normal = as<Vec<f32>>((size << (23 - F::kFractionBits)) + ((126 + F::kLeastExponent) << 23));
  const Vec<f32> subnormal = convert<f32>(size) * power_of_two(F::kLeastExponent - F::kFractionBits);
  Vec<f32> x = select(size < (1 << F::kFractionBits), subnormal, normal);
  if constexpr (F::kOverflow == kInfinity) {
    x = as<Vec<f32>>(as<Vec<i32>>(x) | ((size > F::kLargestCode) & as<i32>(kInfinity)));
  } else {
    x = select(size > F::kLargestCode, splat<f32>(kNaN), x);
  }
  return with_sign_of(as<Vec<f32>>(code << (32 - kBits)), x);
}

template <class T>
TL_INLINE Vec<i32> encode_ieee(Vec<f32> x) {
  using F = Format<T>;
  constexpr int kSign = 1 << (8 * sizeof(T) - 1);
  const Vec<f32> size = abs(x);
  const Vec<i32> normal = (as<Vec<i32>>(size) - ((126 + F::kLeastExponent) << 23)) >> (23 - F::kFractionBits);
  // Adding a number whose last place is the least subnormal leaves the count of those in the low bits.
  constexpr f32 kCounter = power_of_two(F::kLeastExponent - F::kFractionBits + 23);
  const Vec<i32> subnormal = as<Vec<i32>>(size + kCounter) - as<i32>(kCounter);
  Vec<i32> code = select(size < power_of_two(F::kLeastExponent), subnormal, normal);
  code = minimum(code, splat<i32>(F::kLargestCode + 1));
  if constexpr (F::kOverflow == kInfinity) {
    constexpr int kPayload = (1 << F::kFractionBits) - 1;
    const Vec<i32> payload = normal & kPayload;
    code |= is_nan(x) & select(payload == 0, splat<i32>(kPayload), payload);
  }
  return code | (as<Vec<i32>>(x) >> 31 & kSign);
}

constexpr f32 hifloat_size(int code) {
  if (code < 8) return code == 0 ? 0 : power_of_two(code - 23);
  if (code == Format<hf8>::kInfinityCode) return kInfinity;
  // The bits that follow the exponent's sign, with the exponent's leading 1, where f32 has them.
  const bool far = code >= 0x20;
  const int fields = far ? ((code & 15) | 16) << (19 + (code >> 5)) : ((code & 7) << 20) | ((code & 0x10) << 19);
  const bool negative = far ? (code & 0x10) != 0 : (code & 0x18) == 0x18;
  const int exponent = negative ? -(fields >> 23) : fields >> 23;
  return __builtin_bit_cast(f32, ((exponent + 127) << 23) | (fields & 0x7fffff));
}

/// Looking a code up is several times quicker than taking it apart. A template, so only its users pay to compile it.
template <class T>
struct HiFloats {
  f32 values[256] = {};

  constexpr HiFloats() {
    for (int code = 0; code < 256; ++code) values[code] = code < 128 ? hifloat_size(code) : -hifloat_size(code - 128);
    values[Format<T>::kNaNCode] = kNaN;
  }
};

template <class T>
constexpr HiFloats<T> kHiFloats;

/// `codes` is anything that has a code for each lane.
template <class T>
TL_INLINE Vec<f32> decode_hifloat(const auto& codes) {
  return generate<Vec<f32>>([&](int lane) TL_LAMBDA { return kHiFloats<T>.values[codes[lane]]; });
}

template <class T>
TL_INLINE Vec<i32> encode_hifloat(Vec<f32> x) {
  const Vec<i32> exponent = exponent_of(x);
  const Vec<i32> reach = abs(exponent);
  const Vec<i32> fields = (reach << 23) | (as<Vec<i32>>(x) & 0x7fffff);
  const Vec<i32> prefix = 1 - (reach >= 4) - (reach >= 8);
  const Vec<i32> far = (prefix << 5) | ((exponent < 0) & 0x10) | (fields >> (19 + prefix) & 15);
  const Vec<i32> near = ((reach == 1) & 0x10) | ((exponent <= 0) & 8) | (fields >> 20 & 7);
  Vec<i32> code = select(exponent < -15, exponent + 23, select(reach >= 2, far, near));
  code = select(exponent > 15, splat<i32>(Format<T>::kInfinityCode), code) | (as<Vec<i32>>(x) >> 31 & 0x80);
  return select(is_nan(x), splat<i32>(Format<T>::kNaNCode), code & (x != 0));
}

template <class T>
TL_INLINE Vec<T> decode(Codes<T> codes) {
  if constexpr (sizeof(T) >= 4) {
    return codes;
  } else if constexpr (kSame<T, boolean>) {
    return widen(codes) > 0;
  } else if constexpr (!kFloat<T>) {
    return widen(codes);
  } else if constexpr (kSame<T, bf16>) {
    return as<Vec<f32>>(widen(codes) << 16);
  } else if constexpr (kSame<T, real_i8>) {
    return __builtin_convertvector(widen(as<Lanes<i8>>(codes)), Vec<f32>);
#ifdef TL_F16_INSTRUCTIONS
  } else if constexpr (kSame<T, f16>) {
    return from_f16_instruction(codes);
  } else if constexpr (kSame<T, f8e5m2>) {
    return from_f16_instruction(widen_signed_to_16(codes) << 8);
  } else if constexpr (kSame<T, f8e4m3>) {
    // As an FP16 that is 256 times too small. Bit 14 starts as a copy of the sign, and ends as 1 only for NaN.
    const Lanes<u16> half = widen_signed_to_16(codes) << 7;
    return from_f16_instruction(half ^ ((half + 0x80) & 0x4000)) * 256;
#endif
  } else if constexpr (kSame<T, f8e8m0>) {
    const Vec<i32> code = widen(codes);
    return nan_where(code == 0xff, as<Vec<f32>>(maximum(code << 23, splat<i32>(as<i32>(Format<T>::kLeast)))));
  } else if constexpr (kSame<T, hf8>) {
    return decode_hifloat<T>(codes);
  } else {
    return decode_ieee<T>(widen(codes));
  }
}

/// A float must be one that T holds exactly. An integer keeps its low bits.
template <class T>
TL_INLINE Codes<T> encode(Vec<T> v) {
  if constexpr (sizeof(T) >= 4) {
    return v;
  } else if constexpr (kSame<T, boolean>) {
    return narrow<u8>(v & 1);
  } else if constexpr (!kFloat<T>) {
    return narrow<T>(v);
  } else if constexpr (kSame<T, bf16>) {
    return narrow<u16, 2>(as<Vec<i32>>(v));
#ifdef TL_F16_INSTRUCTIONS
  } else if constexpr (kSame<T, f16>) {
    return to_f16_instruction(v);
#endif
  } else if constexpr (kSame<T, f8e8m0>) {
    return narrow<u8>(as<Vec<i32>>(v) >> 23);
  } else if constexpr (kSame<T, hf8>) {
    return narrow<u8>(encode_hifloat<T>(v));
  } else {
    return narrow<Code<T>>(encode_ieee<T>(v));
  }
}

}  // namespace tl::detail
