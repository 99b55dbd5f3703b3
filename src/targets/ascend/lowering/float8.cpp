#include "targets/ascend/lowering/float8.h"

#include <cmath>

#include "targets/ascend/lowering/terms.h"

namespace tw::ascend {
namespace {

using enum DType;
using enum OpCode;
using namespace terms;

constexpr std::int32_t kOne = 0x3f800000;

/// Of E4M3 or E5M2.
struct Fields {
  explicit Fields(DType format) : fraction_bits(format == F8E4M3 ? 3 : 2), bias(format == F8E4M3 ? 7 : 15) {}

  [[nodiscard]] double least_normal() const { return std::ldexp(1, 1 - bias); }

  int fraction_bits, bias;
};

Term bits_of(const Term& x) { return bits_as(I32, x); }
Term real_of(const Term& bits) { return bits_as(F32, bits); }

Term round_to_even(const Term& magnitude, DType format) {
  const Fields fields(format);
  const Term bounded = op(Min, {magnitude, 0x1p17});
  // Adding this leaves only the digits that the format has.
  const Term power = op(Max, {real_of(masked(bits_of(bounded), 0x7f800000)), fields.least_normal()});
  const Term large = power * std::ldexp(1, 23 - fields.fraction_bits);
  return (bounded + large) - large;
}

/// HiFloat8 keeps three digits of a fraction near 1, and fewer further out.
Term round_hifloat(const Term& magnitude) {
  Term half_step = word(1 << 22);
  for (const int kept : {1, 2, 3}) {
    const int reach = 32 >> kept;
    const Term is_near = op(And, {op(Le, {std::ldexp(1, 1 - reach), magnitude}), magnitude < std::ldexp(1, reach)});
    half_step = choose(is_near, word(1 << (22 - kept)), half_step);
  }
  const Term rounded = real_of(op(And, {bits_of(magnitude) + half_step, half_step * word(-2)}));
  return choose(magnitude < 0x1p-22, choose(magnitude < 0x1p-23, 0, 0x1p-22),
                choose(magnitude < 0x1p16, rounded, magnitude));
}

/// These give the low seven bits, as a float.
Term encode_magnitude(const Term& magnitude, DType format) {
  const Fields fields(format);
  const Term normal =
      right(bits_of(magnitude), 23 - fields.fraction_bits) - word((127 - fields.bias) << fields.fraction_bits);
  const Term subnormal = magnitude * ((1 << fields.fraction_bits) / fields.least_normal());
  return choose(magnitude < fields.least_normal(), subnormal,
                choose(magnitude < INFINITY, converted(F32, normal), 0x7c));
}

Term encode_hifloat_magnitude(const Term& magnitude) {
  const Term exponent = converted(F32, right(bits_of(magnitude), 23)) - 127;
  const Term reach = size(exponent);
  const Term place = reach + (real_of(masked(bits_of(magnitude), 0x7fffff) + word(kOne)) - 1);
  const Term far = choose(reach < 4, place * 8 + 16, choose(reach < 8, place * 4 + 48, place * 2 + 80));
  const Term usual = choose(reach < 2, place * 8 + choose(exponent < 0, 16, 8), far + choose(exponent < 0, 16, 0));
  return choose(exponent < -15, op(Max, {exponent + 23, 0}), choose(magnitude < INFINITY, usual, 0x6f));
}

Term decode_magnitude(const Term& code, DType format) {
  const Fields fields(format);
  const Term count = converted(F32, code);
  const Term normal = real_of(left(code, 23 - fields.fraction_bits) + word((127 - fields.bias) << 23));
  const Term finite = choose(count < (1 << fields.fraction_bits),
                             count * (fields.least_normal() / (1 << fields.fraction_bits)), normal);
  return format == F8E4M3 ? choose(count < 0x7f, finite, NAN)
                          : choose(count < 0x7d, choose(count < 0x7c, finite, INFINITY), NAN);
}

Term decode_hifloat_magnitude(const Term& code) {
  const Term count = converted(F32, code);
  const Term is_near = count < 0x20;
  // The exponent's magnitude, and then three bits of the fraction.
  const Term far =
      (masked(code, 15) + word(16)) * choose(count < 0x40, word(1), choose(count < 0x60, word(2), word(4)));
  const Term place = choose(is_near, masked(code, 7) + right(masked(code, 16), 1), far);
  const Term is_positive = equal(op(And, {code, choose(is_near, word(8), word(16))}), word(0));
  const Term usual = left(choose(is_positive, place, masked(place, 7) * word(2) - place), 20) + word(kOne);
  const Term finite = real_of(choose(count < 8, left(code + word(104), 23), usual));
  return choose(equal(count, 0), 0, choose(equal(count, 0x6f), INFINITY, finite));
}

}  // namespace

bool is_encoded_in_software(DType dtype, const Chip& chip) {
  return is_float8(dtype) && dtype != F8E8M0 && !converts(F32, dtype, chip);
}

Value round_to_float8(TileMath& math, const Value& x, DType format) {
  const Term rounded = format == HF8 ? round_hifloat(size(x)) : round_to_even(size(x), format);
  const Term result = with_sign_of(x, choose(largest_of(format) < rounded, format == F8E4M3 ? NAN : INFINITY, rounded));
  // HiFloat8 has only one zero.
  return (format == HF8 ? result + 0 : result).value(math);
}

Value encode_float8(TileMath& math, const Value& x, DType format) {
  const Term sign = converted(F32, masked(right(bits_of(x), 24), 0x80));
  const Term is_number = equal(x, x);
  const Term code = format == HF8 ? choose(is_number, encode_hifloat_magnitude(size(x)) + sign, 0x80)
                                  : choose(is_number, encode_magnitude(size(x), format), 0x7f) + sign;
  return retyped(code.value(math), U8);
}

Value decode_float8(TileMath& math, const Value& codes, DType format) {
  const Term code = retyped(codes, I32);
  if (format == F8E8M0)
    return choose(equal(code, word(0xff)), NAN, real_of(op(Max, {left(code, 23), word(1 << 22)}))).value(math);
  const Term low = masked(code, 0x7f);
  const Term magnitude = format == HF8 ? decode_hifloat_magnitude(low) : decode_magnitude(low, format);
  const Term value = real_of(op(Or, {bits_of(magnitude), left(right(code, 7), 31)}));
  return (format == HF8 ? choose(equal(code, word(0x80)), NAN, value) : value).value(math);
}

}  // namespace tw::ascend
