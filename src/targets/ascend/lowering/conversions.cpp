// Casts, and the changes of representation that leave a value as it is.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "targets/ascend/lowering/float8.h"
#include "targets/ascend/lowering/scalar_text.h"
#include "targets/ascend/lowering/tile_math.h"

namespace tw::ascend {
namespace {

using enum DType;
using enum OpCode;

/// Of an integer of up to 32 bits.
std::pair<std::int64_t, std::int64_t> range_of(DType dtype) {
  const std::int64_t count = std::int64_t{1} << (8 * info(dtype).bytes);
  return info(dtype).kind == NumberKind::Signed ? std::pair(-count / 2, count / 2 - 1)
                                                : std::pair(std::int64_t{0}, count - 1);
}

/// From what is known of it, and from the dtypes that it fits.
double bound_of(const Value& value) {
  double bound = value.bound;
  for (const DType dtype : {value.dtype, value.is_tile() ? value.held : value.dtype}) {
    if (!is_float(dtype)) bound = std::min(bound, std::ldexp(1, 8 * info(dtype).bytes));
    if (dtype == F8E4M3) bound = std::min<double>(bound, largest_of(dtype));
  }
  return bound;
}

}  // namespace

Value TileMath::convert(const Value& value, DType held, Rounding rounding, bool saturate) {
  constexpr std::array kModes{"NONE", "RINT", "ROUND", "FLOOR", "CEIL", "TRUNC", "ODD"};
  return call("TCVT", held, value.span, {tile(value)},
              cat("RoundMode::CAST_", kModes[static_cast<std::size_t>(rounding)],
                  ", SaturationMode::", saturate ? "ON" : "OFF"));
}

/// From FP32 to a narrower float.
Value TileMath::narrow(const Value& value, DType held, Rounding rounding) {
  const Value rounded = convert(value, held, rounding, false);
  const bool may_saturate = !out_.chip().family->has_registers && !(bound_of(value) <= largest_of(held) / 2);
  return may_saturate ? restore_infinities(value, rounded, rounding) : rounded;
}

/// A2A3's TCVT to a float saturates whatever it is told. This is right whether or not that stops infinities.
Value TileMath::restore_infinities(const Value& value, const Value& rounded, Rounding rounding) {
  const Span span = value.span;
  const auto times = [&](const Value& tile_value, const std::string& factor) {
    return call("TMULS", tile_value.held, span, {tile(tile_value)}, factor);
  };
  Value codes = rounded;
  codes.held = I16;
  const bool is_half = rounded.held == F16;
  if (rounding == Rounding::NearestEven || rounding == Rounding::NearestAway) {
    // A second result has the same sign, and is infinite where the first should be and no larger elsewhere. Codes of
    // one sign are ordered as magnitudes are. BF16's factor takes exactly the values that round to infinity there.
    const Value second =
        is_half ? times(times(convert(times(value, real(0.5).text), F16, rounding, false), "half(2.0F)"), "half(0.5F)")
                : convert(shift(Shr, bitcast(times(value, real(0x1.00804p0F).text), I32), 16), I16, Rounding::Default,
                          true);
    codes = call("TMAX", I16, span, {tile(codes), tile(second).as(I16)});
  } else {
    const std::int32_t infinity = is_half ? 0x7c00 : 0x7f80;
    for (const bool is_negative : {false, true}) {
      const bool rounds_outwards = rounding == (is_negative ? Rounding::Floor : Rounding::Ceil);
      const Value limit = real((rounds_outwards ? largest_of(rounded.held) : FLT_MAX) * (is_negative ? -1.0F : 1.0F));
      const Value number = retyped(value, F32);
      const Value overflows = is_negative ? compare(Lt, number, limit, span) : compare(Lt, limit, number, span);
      const Value filled = call("TEXPANDS", I16, span, {}, cat(infinity + (is_negative ? INT16_MIN : 0)));
      codes = select_tiles(tile(overflows), filled, codes);
    }
  }
  codes.dtype = codes.held = rounded.held;
  return codes;
}

Value TileMath::hold(const Value& value, DType held) {
  if (!value.is_tile()) return hold(spread(value, kUniform), held);
  if (value.held == held) return value;
  const std::tuple key(value.buffer, value.held, value.dtype == Bool, held);
  if (!conversions_.contains(key)) {
    const Value converted = hold_anew(value, held);
    conversions_[key] = converted;
  }
  return same_values(conversions_[key], value);
}

Value TileMath::hold_anew(const Value& value, DType held) {
  const Chip& chip = out_.chip();
  const DType from = value.held;
  if (from == Bool) return hold(retyped(select(value, real(1), real(0), value.span), Bool), held);
  if (held == Bool) {
    return call("TCMPS", Bool, value.span, {tile(hold(retyped(value, U8), F32))}, "0.0F, CmpMode::NE");
  }
  if (value.dtype == Bool && from == U8) return binary(Min, retyped(value, F32), real(1), value.span);
  if (converts(from, held, chip)) {
    // Nothing is lost, so the mode only has to be one that the pair takes.
    const Rounding exact = held == HF8 ? Rounding::NearestAway : Rounding::NearestEven;
    if (from == F32 && is_float(held)) return narrow(value, held, exact);
    return convert(value, held, fits_in(from, held) ? Rounding::Default : exact, is_integer(held));
  }
  if (is_integer(from) && is_integer(held) && info(from).bytes == info(held).bytes) {
    Value same_bits = value;
    same_bits.held = held;
    return same_bits;
  }
  // TCVT has no UINT16, so its bits pass for INT16.
  if (from == U16 && info(held).bytes >= 4) {
    const Value low_half = hold(bitcast(retyped(value, U16), I16), I32);
    return hold(bitwise(And, retyped(low_half, I32), integer(0xffff), value.span), held);
  }
  if (held == U16 && info(from).bytes >= 4) return bitcast(wrap(hold(value, I32), I16), U16);
  // Routes go through FP32, which holds every value of the narrower end.
  const auto is_near = [&](DType dtype) {
    return dtype == F32 || is_byte_integer(dtype) || converts(dtype, F32, chip);
  };
  const bool is_decoded = is_float8(from) && !is_near(from);
  if (is_encoded_in_software(held, chip) && (is_near(from) || is_decoded)) {
    Value codes = hold(encode_float8(*this, retyped(hold(value, F32), F32), held), U8);
    codes.held = held;
    return codes;
  }
  if ((is_near(from) || is_decoded) && is_near(held)) {
    const bool by_half = is_byte_integer(from) || (from == F32 && is_byte_integer(held));
    return hold(is_decoded ? decode_float8(*this, hold(bitcast(retyped(value, from), U8), I32), from)
                           : hold(value, by_half ? F16 : F32),
                held);
  }
  out_.remark(cat("the scalar unit converts ", from, " to ", held, ", an element at a time"));
  return fill_by_scalar(value.dtype, held, value.span, [&](Statement& statement) {
    return encoded_text(element(statement, retyped(value, held)), held);
  });
}

Value TileMath::bitcast(const Value& value, DType to) {
  if (value.is_tile()) {
    const Value same_bits = hold(value, value.dtype);
    return {.dtype = to, .span = value.span, .buffer = same_bits.buffer, .held = to};
  }
  const std::string code =
      cat("same_bits<", scalar_type(code_type(to)), ">(", encoded_text(value.text, value.dtype), ')');
  return {.dtype = to, .text = out_.define(to, decoded_text(code, to, to))};
}

Value TileMath::cast(const Value& value, DType to, Conversion conversion) {
  if (!is_float(to)) return cast_anew(value, to, conversion);
  Value bounded = value;
  bounded.bound = bound_of(value);
  Value result = cast_anew(bounded, to, conversion);
  // Rounding may go outwards, to an integer or to a power of two.
  result.bound = value.dtype == to && conversion.rounding == Rounding::Default ? bounded.bound : 2 * bounded.bound + 1;
  if (is_narrow_float(to) && to != F8E8M0 && result.bound > largest_of(to)) result.bound = INFINITY;
  return result;
}

Value TileMath::cast_anew(const Value& given, DType to, Conversion conversion) {
  const DType from = given.dtype;
  const bool only_rounds =
      !rounds_in_place(from, to, conversion) && !(conversion.saturate && is_float(from) && is_float(to));
  if (from == Bool && to == Bool) return given;
  if (from != Bool && to != Bool && only_rounds) {
    const bool keeps_type = compute_type(from) == compute_type(to);
    if (fits_in(from, to) && (given.is_tile() || keeps_type)) return retyped(given, to);
    if (given.is_tile() && fits_in(given.held, to)) return retyped(given, to);
  }
  const Value value = as_scalar(given);
  if (value.is_tile() && from == Bool) return cast(retyped(hold(value, F32), U8), to, conversion);
  if (value.is_tile() && to == Bool && info(from).bytes < 8) return apply(Ne, Bool, {value, constant(from, {})});
  if (value.is_tile() && from != F64) {
    const bool is_real = is_float(from) || (is_float(to) && info(from).bytes < 4);
    const std::optional<Value> result =
        is_real ? cast_float(value, to, conversion) : cast_integer(value, to, conversion);
    if (result) return retyped(*result, to);
  }
  return on_scalar_unit(
      to, {value}, cat("this cast from ", from, " to ", to),
      [&](const std::vector<std::string>& operands) { return cast_text(operands[0], from, to, conversion); });
}

std::optional<Value> TileMath::cast_float(Value value, DType to, Conversion conversion) {
  if (compute_type(to) == I32) return cast_to_integer(hold(retyped(value, F32), F32), to, conversion);
  const Rounding nearest = to == HF8 ? Rounding::NearestAway : Rounding::NearestEven;
  const Rounding rounding = conversion.rounding == Rounding::Default ? nearest : conversion.rounding;
  const bool has_mode = is_float8(to) ? rounding == nearest : rounding != Rounding::Odd || to != BF16;
  const bool in_software = is_encoded_in_software(to, out_.chip());
  if (!is_float(to) || (to != F32 && !((in_software || converts(F32, to, out_.chip())) && has_mode)))
    return std::nullopt;
  const bool is_integral = rounds_in_place(value.dtype, to, conversion);
  value = hold(retyped(value, F32), F32);
  if (is_integral) value = convert(value, F32, rounding, false);
  if (conversion.saturate) {
    value = apply(Min, F32, {apply(Max, F32, {value, real(-largest_of(to))}), real(largest_of(to))});
  }
  if (to == F32) return value;
  if (in_software) return round_to_float8(*this, value, to);
  return conversion.saturate ? convert(value, to, rounding, false) : narrow(value, to, rounding);
}

/// TCVT saturates, and is never given NaN.
Value TileMath::cast_to_integer(const Value& value, DType to, Conversion conversion) {
  const Span span = value.span;
  const Rounding rounding = conversion.rounding == Rounding::Default ? Rounding::Trunc : conversion.rounding;
  if (rounding == Rounding::Odd) {
    return on_scalar_unit(to, {value}, "this cast",
                          [&](const auto& operands) { return cast_text(operands[0], F32, to, conversion); });
  }
  if (conversion.saturate) {
    const Value number = select(compare(Eq, value, value, span), value, real(0), span);
    return *cast_integer(convert(number, I32, rounding, true), to, conversion);
  }
  // The low 32 bits of a float beyond INT64 are zeros. Both families can keep the low bits of an INT64.
  const Value in_range = select(compare(Lt, unary("TABS", value), real(0x1p63F), span), value, real(0), span);
  return wrap(convert(convert(in_range, I64, rounding, true), I32, Rounding::Default, false), to);
}

std::optional<Value> TileMath::cast_integer(const Value& value, DType to, Conversion conversion) {
  const DType type = compute_type(value.dtype);
  const bool is_signed = type == I32 || type == I64;
  if (to == F32 && is_signed && conversion.rounding != Rounding::Odd) {
    const Rounding rounding = conversion.rounding == Rounding::Default ? Rounding::NearestEven : conversion.rounding;
    return convert(hold(value, type), F32, rounding, false);
  }
  if (!is_integer(to) || info(to).bytes == 8 || (conversion.saturate && (!is_signed || to == U32))) return std::nullopt;
  Value word = hold(value, type);
  word.dtype = word.held = info(type).bytes == 8 ? I64 : I32;
  if (word.held == I64) word = convert(word, I32, Rounding::Default, conversion.saturate);
  if (to == U32) return bitcast(word, U32);
  if (!conversion.saturate || to == I32) return wrap(word, to);
  const auto [least, greatest] = range_of(to);
  return binary(Min, binary(Max, word, constant(I32, {.integer = least}), word.span),
                constant(I32, {.integer = greatest}), word.span);
}

}  // namespace tw::ascend
