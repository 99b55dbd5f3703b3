#include "builder/ops/cast.h"

#include "builder/ops/gradients.h"
#include "builder/ops/operand.h"
#include "support/text.h"

namespace tw::ops {
namespace {

using enum OpCode;

Variable clamp_between(Builder& builder, const Variable& input, double low, double high) {
  return compute_with(builder, Min, compute_with(builder, Max, input, low), high);
}

Variable sign_extend_nibble(Builder& builder, const Variable& input) {
  const int spare = 8 * info(input.dtype).bytes - 4;
  return compute_with(builder, Shr, compute_with(builder, Shl, input, spare), spare);
}

Variable round_to_int4(Builder& builder, const Variable& input, Conversion conversion) {
  const Variable bytes = convert(builder, input, {DType::I8}, conversion);
  return conversion.saturate ? clamp_between(builder, bytes, -8, 7) : sign_extend_nibble(builder, bytes);
}

Variable round_to_integral(Builder& builder, const Variable& input, Rounding rounding) {
  if (rounding == Rounding::Default) return compute(builder, Rint, input.dtype, {input});
  if (rounding != Rounding::Odd) return emit_cast(builder, input, input.dtype, {rounding});
  // Of the two neighbours of an inexact value, the odd one lies midway between the even numbers around it.
  const Variable half = compute_with(builder, Mul, input, 0.5);
  const Variable below = compute(builder, Floor, input.dtype, {half});
  return compute(builder, Add, input.dtype, {below, compute(builder, Ceil, input.dtype, {half})});
}

/// The magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6. With no infinity or NaN, it always saturates, and NaN gives 0.
Variable round_to_e2m1(Builder& builder, const Variable& input, Rounding rounding) {
  const DType dtype = input.dtype == DType::F64 ? DType::F64 : DType::F32;
  const auto number = [&](double value) { return constant(builder, dtype, input.shape, value); };
  const Variable wide = coerce(builder, input, dtype);
  const Variable finite =
      choose(builder, compute(builder, Eq, dtype, {wide, wide}), clamp_between(builder, wide, -6, 6), number(0));
  const Variable size = compute(builder, Abs, dtype, {finite});
  const Variable coarse = choose(builder, compute_with(builder, Lt, size, 4), number(1), number(2));
  const Variable spacing = choose(builder, compute_with(builder, Lt, size, 2), number(0.5), coarse);
  const Variable steps = round_to_integral(builder, compute(builder, Div, dtype, {finite, spacing}), rounding);
  return detached(builder, coerce(builder, compute(builder, Mul, dtype, {steps, spacing}), DType::F32), wide);
}

}  // namespace

Variable convert(Builder& builder, const Variable& input, Type type, Conversion conversion) {
  if (type.nibble != Nibble::None) {
    if (input.nibble == type.nibble) return input;
    Variable result = type.nibble == Nibble::I4 ? round_to_int4(builder, input, conversion)
                                                : round_to_e2m1(builder, input, conversion.rounding);
    result.nibble = type.nibble;
    return result;
  }
  if (type.dtype == DType::HF8) conversion.rounding = Rounding::NearestAway;
  if (!is_float(type.dtype) && (conversion.rounding == Rounding::Odd || !is_float(input.dtype))) {
    conversion.rounding = Rounding::Default;
  }
  if (stored_dtype(builder, input) != type.dtype) return emit_cast(builder, input, type.dtype, conversion);
  if (conversion.saturate && is_float(type.dtype)) return emit_cast(builder, input, type.dtype, {.saturate = true});
  return {.tensor = input.tensor, .dtype = type.dtype, .shape = input.shape};
}

Value cast(Builder& builder, Value input, Type type, Conversion conversion) {
  const Variable source = read(builder, input);
  const bool integral = type_of(source) == type && type.nibble == Nibble::None && is_float(type.dtype) &&
                        !is_narrow_float(type.dtype) && conversion.rounding != Rounding::Default &&
                        conversion.rounding != Rounding::Odd;
  if (integral) return builder.add(emit_cast(builder, source, type.dtype, conversion));
  return publish(builder, convert(builder, source, type, conversion), source);
}

Value bitcast(Builder& builder, Value input, DType dtype) {
  const Variable source = read(builder, input);
  const auto has_bits = [](DType each) { return each != DType::Bool && (is_integer(each) || info(each).bytes > 1); };
  if (info(source.dtype).bytes != info(dtype).bytes || source.nibble != Nibble::None || !has_bits(source.dtype) ||
      dtype == DType::Bool) {
    builder.fail(ErrorKind::Type, cat("cannot read the bits of ", name_of(type_of(source)), " as ", name_of({dtype})));
  }
  const Variable exact = convert(builder, source, type_of(source));
  return publish(builder, dtype == exact.dtype ? exact : compute(builder, Bitcast, dtype, {exact}), source);
}

Value relabel(Builder& builder, Value input, DType dtype) {
  const Variable source = read(builder, input);
  Variable result = coerce(builder, source, dtype);
  const DType stored = stored_dtype(builder, result);
  if (stored != dtype && stored != compute_type(dtype)) result = compute(builder, Copy, dtype, {result});
  return publish(builder, result, source);
}

Variable decode_nibbles(Builder& builder, const Variable& codes, Nibble nibble) {
  Variable values;
  if (nibble == Nibble::I4) {
    values = emit_cast(builder, sign_extend_nibble(builder, codes), DType::I8);
  } else {
    // Twice each magnitude, one in each hexadecimal digit.
    constexpr std::int32_t kDoubled = static_cast<std::int32_t>(0xC8643210U);
    const Variable digit = compute_with(builder, Shl, compute_with(builder, And, codes, 7), 2);
    const Variable table = constant(builder, DType::I32, codes.shape, kDoubled);
    const Variable doubled = compute_with(builder, And, compute(builder, Shr, DType::I32, {table, digit}), 15);
    const Variable positive = compute_with(builder, Eq, compute_with(builder, And, codes, 8), 0);
    const Variable half = choose(builder, positive, constant(builder, DType::F32, codes.shape, 0.5),
                                 constant(builder, DType::F32, codes.shape, -0.5));
    values = compute(builder, Mul, DType::F32, {emit_cast(builder, doubled, DType::F32), half});
  }
  values.nibble = nibble;
  return values;
}

Variable encode_nibbles(Builder& builder, const Variable& values) {
  if (values.nibble == Nibble::I4) return compute_with(builder, And, emit_cast(builder, values, DType::I32), 15);
  // The code is 2x up to 2, x + 2 up to 4, and x/2 + 4 from there on: always the least of the three.
  const Variable size = compute(builder, Abs, DType::F32, {values});
  const Variable high = compute_with(builder, Add, compute_with(builder, Mul, size, 0.5), 4);
  const Variable low =
      compute(builder, Min, DType::F32, {compute_with(builder, Mul, size, 2), compute_with(builder, Add, size, 2)});
  const Variable magnitude = emit_cast(builder, compute(builder, Min, DType::F32, {low, high}), DType::I32);
  const Variable sign = compute_with(builder, Shr, compute(builder, Bitcast, DType::I32, {values}), 28);
  return compute(builder, Or, DType::I32, {magnitude, compute_with(builder, And, sign, 8)});
}

}  // namespace tw::ops
