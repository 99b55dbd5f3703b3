// Float formats, taken apart and put together with integers alone, for targets that lack the instructions.
#pragma once

#include <cstdint>

#ifndef AICORE
#define AICORE
#endif
#define TL_DEVICE AICORE inline

namespace tl::exact {

/// `Default` truncates from float to integer. Otherwise its ties go to even or, for HF8, away from zero.
enum class Rounding : std::uint8_t { Default, NearestEven, NearestAway, Floor, Ceil, Trunc, Odd };

enum class Format : std::uint8_t { E4M3, E5M2, E8M0, HF8, F16, BF16, F32, F64 };

/// Any float or 64-bit integer, exactly: `digits * 2^exponent`, with a sign.
struct Number {
  enum Kind : std::uint8_t { kFinite, kInfinite, kNotANumber };
  Kind kind;
  bool negative;
  std::uint64_t digits;
  int exponent;
};

struct Fields {
  int fraction_bits;
  int least_exponent;  ///< Of a normal value.
  std::uint64_t sign;
  std::uint64_t largest;  ///< The next code is an infinity, or NaN if there is none.
  std::uint64_t nan;
};

TL_DEVICE Fields fields_of(Format format) {
  if (format == Format::F32) return {23, -126, 1ULL << 31, 0x7f7fffff, 0x7fc00000};
  if (format == Format::F64) return {52, -1022, 1ULL << 63, (0x7ffULL << 52) - 1, 0xfffULL << 51};
  if (format == Format::BF16) return {7, -126, 0x8000, 0x7f7f, 0x7fc0};
  if (format == Format::F16) return {10, -14, 0x8000, 0x7bff, 0x7e00};
  if (format == Format::E4M3) return {3, -6, 0x80, 0x7e, 0x7f};
  if (format == Format::E5M2) return {2, -14, 0x80, 0x7b, 0x7f};
  if (format == Format::HF8) return {3, -22, 0x80, 0x6e, 0x80};
  return {0, -127, 0, 0xfe, 0xff};
}

TL_DEVICE int bit_width(std::uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

/// The magnitude in whole multiples of `2^unit`, which must fit 64 bits.
TL_DEVICE std::uint64_t multiples(Number number, int unit, Rounding rounding) {
  const int cut = unit - number.exponent;
  if (cut <= 0) return number.digits << -cut;
  const std::uint64_t whole = cut >= 64 ? 0 : number.digits >> cut;
  // What is cut off, as a fraction of 2^64. Past that only its presence matters.
  const std::uint64_t lost = cut > 64 ? static_cast<std::uint64_t>(number.digits != 0) : number.digits << (64 - cut);
  const std::uint64_t half = 1ULL << 63;
  if (lost == 0 || rounding == Rounding::Trunc) return whole;
  if (rounding == Rounding::Odd) return whole | 1;
  if (rounding == Rounding::Floor) return number.negative ? whole + 1 : whole;
  if (rounding == Rounding::Ceil) return number.negative ? whole : whole + 1;
  const bool tie_rises = rounding == Rounding::NearestAway || (whole & 1) != 0;
  return lost > half || (lost == half && tie_rises) ? whole + 1 : whole;
}

// HiFloat8 (Luo et al., 2024) gives the exponents far from 0 more bits, and their fractions fewer.

TL_DEVICE int hifloat_fraction_bits(int exponent) {
  const int reach = exponent < 0 ? -exponent : exponent;
  return exponent < -15 ? 0 : reach > 7 ? 1 : reach > 3 ? 2 : 3;
}

TL_DEVICE Number unpack_hifloat(bool negative, int code) {
  if (code < 8) return {Number::kFinite, negative, static_cast<std::uint64_t>(code != 0), code - 23};
  const int kept = code >= 0x60 ? 1 : code >= 0x40 ? 2 : 3;
  int exponent = code < 0x10 ? 0 : code < 0x20 ? 1 : ((code & 15) | 16) >> kept;
  if ((code & (code < 0x20 ? 8 : 16)) != 0) exponent = -exponent;
  return {Number::kFinite, negative, static_cast<std::uint64_t>((1 << kept) | (code & ((1 << kept) - 1))),
          exponent - kept};
}

/// Above 0x7f if the magnitude is too large.
TL_DEVICE std::uint64_t pack_hifloat(Number number, int top, Rounding rounding) {
  const int unit = top - hifloat_fraction_bits(top);
  const std::uint64_t count = multiples(number, unit, rounding == Rounding::Default ? Rounding::NearestAway : rounding);
  const int exponent = unit + bit_width(count) - 1;
  if (count == 0) return 0;
  if (exponent < -15) return exponent + 23;
  const int kept = hifloat_fraction_bits(exponent);
  const int fraction = static_cast<int>(count << kept >> (bit_width(count) - 1)) - (1 << kept);
  const int reach = exponent < 0 ? -exponent : exponent;
  if (reach < 2) return (reach << 4) | (exponent <= 0 ? 8 : 0) | fraction;
  const int code = ((4 - kept) << 5) | (exponent < 0 ? 16 : 0) | ((reach << kept) & 15) | fraction;
  return exponent > 15 || code == 0x6f ? 0x80 : code;
}

TL_DEVICE Number unpack(Format format, std::uint64_t bits) {
  const Fields fields = fields_of(format);
  const std::uint64_t code = bits & ~fields.sign;
  const bool negative = code != bits;
  const bool is_infinite = code == fields.largest + 1 && code != fields.nan;
  if (is_infinite) return {Number::kInfinite, negative, 0, 0};
  if (format == Format::HF8 ? bits == fields.nan : code > fields.largest) return {Number::kNotANumber, negative, 0, 0};
  if (format == Format::HF8) return unpack_hifloat(negative, static_cast<int>(code));
  const int biased = static_cast<int>(code >> fields.fraction_bits);
  if (format == Format::E8M0) return {Number::kFinite, false, 1, biased - 127};
  const int above_least = biased == 0 ? 0 : biased - 1;
  return {Number::kFinite, negative, code - (static_cast<std::uint64_t>(above_least) << fields.fraction_bits),
          above_least + fields.least_exponent - fields.fraction_bits};
}

/// Rounds once. What overflows stops at the largest finite value if it is saturated or rounded inwards.
TL_DEVICE std::uint64_t pack(Format format, Number number, Rounding rounding = Rounding::Default,
                             bool saturate = false) {
  const Fields fields = fields_of(format);
  number.negative = number.negative && fields.sign != 0;
  const std::uint64_t sign = number.negative ? fields.sign : 0;
  if (number.kind == Number::kNotANumber) return sign | fields.nan;
  if (number.kind == Number::kInfinite) return sign | (saturate ? fields.largest : fields.largest + 1);
  int top = number.exponent + bit_width(number.digits) - 1;
  if (number.digits == 0 || top < fields.least_exponent) top = fields.least_exponent;
  if (number.digits == 0) number.exponent = top;
  std::uint64_t code = 0;
  if (format == Format::HF8) {
    code = pack_hifloat(number, top, rounding);
    if (code < 0x80) return code == 0 ? 0 : sign | code;
  } else {
    // The leading digit carries into the exponent's field.
    code = (static_cast<std::uint64_t>(top - fields.least_exponent) << fields.fraction_bits) +
           multiples(number, top - fields.fraction_bits, rounding);
    if (format == Format::E8M0 && code != 0) --code;
    if (code <= fields.largest) return sign | code;
  }
  const bool inwards = rounding == Rounding::Trunc || rounding == Rounding::Odd ||
                       rounding == (number.negative ? Rounding::Ceil : Rounding::Floor);
  return sign | (saturate || inwards ? fields.largest : fields.largest + 1);
}

template <class To, class From>
TL_DEVICE To same_bits(From value) {
#ifdef __CUDACC_RTC__  // NVRTC has the builtin only since 12.3.
  static_assert(sizeof(To) == sizeof(From));
  To bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
#else
  return __builtin_bit_cast(To, value);
#endif
}

TL_DEVICE Number exactly(float value) { return unpack(Format::F32, same_bits<std::uint32_t>(value)); }
template <class Integer>
TL_DEVICE Number exactly(Integer value) {
  const auto bits = static_cast<std::uint64_t>(value);
  const bool negative = value != 0 && !(value > 0);
  return {Number::kFinite, negative, negative ? 0 - bits : bits, 0};
}

TL_DEVICE float to_f32(Number number, Rounding rounding = Rounding::Default, bool saturate = false) {
  return same_bits<float>(static_cast<std::uint32_t>(pack(Format::F32, number, rounding, saturate)));
}
TL_DEVICE float decode(Format format, std::uint64_t code) { return to_f32(unpack(format, code)); }
TL_DEVICE std::uint64_t encode(Format format, float value) { return pack(format, exactly(value)); }

TL_DEVICE Number integral(Number number, Rounding rounding) {
  if (number.exponent >= 0) return number;
  return {number.kind, number.negative, multiples(number, 0, rounding), 0};
}

/// Keeps the low bits unless it saturates. NaN gives 0, and so does an infinity that is not saturated.
template <class Integer>
TL_DEVICE Integer to_integer(Number number, Rounding rounding = Rounding::Default, bool saturate = false) {
  constexpr bool kSigned = static_cast<Integer>(-1) < static_cast<Integer>(1);
  constexpr std::uint64_t kGreatest = ~0ULL >> (64 - 8 * sizeof(Integer) + (kSigned ? 1 : 0));
  number = integral(number, rounding == Rounding::Default ? Rounding::Trunc : rounding);
  const bool is_huge =
      number.kind == Number::kInfinite || (number.digits != 0 && bit_width(number.digits) + number.exponent > 64);
  std::uint64_t size = number.exponent < 64 ? number.digits << number.exponent : 0;
  const std::uint64_t most = !number.negative ? kGreatest : kSigned ? kGreatest + 1 : 0;
  if (saturate && (is_huge || size > most)) size = most;
  return static_cast<Integer>(number.negative ? 0 - size : size);
}

}  // namespace tl::exact
