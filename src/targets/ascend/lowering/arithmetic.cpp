// Elementwise operations. The vector unit computes in FP32 and INT32.
#include <algorithm>
#include <bit>

#include "targets/ascend/graph/units.h"
#include "targets/ascend/lowering/scalar_text.h"
#include "targets/ascend/lowering/tile_math.h"

namespace tw::ascend {
namespace {

using enum DType;
using enum OpCode;

/// Whether the low 32 bits of the result are the same for signed and unsigned operands.
bool ignores_sign(OpCode code) {
  constexpr std::array kCodes{Add, Sub, Mul, Neg, And, Or, Xor, Not, Eq, Ne, Select};
  return std::ranges::count(kCodes, code) > 0;
}

/// Of a float, if it follows from its operands' bounds.
std::optional<double> bound_of(OpCode code, const std::vector<Value>& inputs) {
  switch (code) {
    case Sigmoid:
    case Tanh:
    case Erf:
    case Sin:
    case Cos: return 1;
    case Neg:
    case Abs: return inputs[0].bound;
    case Add:
    case Sub: return inputs[0].bound + inputs[1].bound;
    // At least 1, since 0 times infinity would be no bound at all.
    case Mul: return std::max(inputs[0].bound, 1.0) * std::max(inputs[1].bound, 1.0);
    case Select: return std::max(inputs[1].bound, inputs[2].bound);
    default: return std::nullopt;
  }
}

}  // namespace

std::string_view mnemonic(OpCode code) {
  static const std::map<OpCode, std::string_view> kNames = {
      {Add, "ADD"}, {Sub, "SUB"}, {Mul, "MUL"}, {Div, "DIV"}, {Max, "MAX"}, {Min, "MIN"}, {And, "AND"},
      {Or, "OR"},   {Xor, "XOR"}, {Eq, "EQ"},   {Ne, "NE"},   {Lt, "LT"},   {Le, "LE"}};
  return kNames.at(code);
}

Value TileMath::apply(OpCode code, DType result, std::vector<Value> inputs) {
  if (code == Copy) return cast(inputs[0], result);
  const std::optional<double> bound = is_float(result) ? bound_of(code, inputs) : std::nullopt;
  Value value = compute(code, result, std::move(inputs));
  if (bound) value.bound = *bound;
  return value;
}

Value TileMath::compute(OpCode code, DType result, std::vector<Value> inputs) {
  Span span = kUniform;
  for (Value& input : inputs) {
    input = as_scalar(input);
    span = span | input.span;
  }
  const DType type = compute_type(inputs.back().dtype);
  const bool is_scalar = scalar_unit_has(code, type);
  if (type == F64 && !is_scalar)
    out_.refuse(cat("FP64, and Tilewright has no '", info(code).name, "' for it in software"));
  if (type == F32) {
    if (std::optional<Value> expanded = expand_function(*this, code, inputs)) return *expanded;
  }
  if (span != kUniform || !is_scalar) {
    if (const std::optional<Value> computed = on_vector_unit(code, type, inputs, span)) {
      return code == Select ? retyped(*computed, result) : wrap(*computed, result);
    }
  }
  return on_scalar_unit(
      result, inputs, cat('\'', info(code).name, "' of ", type),
      [&](const std::vector<std::string>& operands) { return operation_text(code, result, operands); });
}

std::optional<Value> TileMath::on_vector_unit(OpCode code, DType type, std::vector<Value>& inputs, Span span) {
  if (type == I64) return apply_to_words(code, inputs, span);
  if (info(type).bytes == 8) return std::nullopt;
  if (code == Shl || code == Shr || code == FloorDiv || code == Mod)
    return by_constant(code, inputs[0], inputs[1], span);
  if (type == U32) {
    if (!ignores_sign(code)) return std::nullopt;
    for (Value& input : inputs) input = input.dtype == Bool ? input : bitcast(input, I32);
    const Value computed = *on_vector_unit(code, I32, inputs, span);
    return computed.dtype == Bool ? computed : bitcast(computed, U32);
  }
  const Value& a = inputs[0];
  const auto integral = [&](Rounding rounding) { return convert(spread(a, span), F32, rounding, false); };
  switch (code) {
    case Neg: return unary("TNEG", a);
    case Not: return unary("TNOT", a);
    case Abs: return type == F32 ? unary("TABS", a) : binary(Max, a, unary("TNEG", a), span);
    case Exp: return unary("TEXP<ExpAlgorithm::HIGH_PRECISION>", a);
    case Log: return unary("TLOG<LogAlgorithm::HIGH_PRECISION>", a);
    case Sqrt: return unary("TSQRT<SqrtAlgorithm::HIGH_PRECISION>", a);
    case Floor: return integral(Rounding::Floor);
    case Ceil: return integral(Rounding::Ceil);
    case Trunc: return integral(Rounding::Trunc);
    case Rint: return integral(Rounding::NearestEven);
    case Add:
    case Sub:
    case Mul:
    case Div:
    case Max:
    case Min: return binary(code, a, inputs[1], span);
    case And:
    case Or:
    case Xor: return bitwise(code, a, inputs[1], span);
    case Select: return select(a, inputs[1], inputs[2], span);
    default: return info(code).compares ? std::optional(compare(code, a, inputs[1], span)) : std::nullopt;
  }
}

Value TileMath::unary(std::string_view name, const Value& value) {
  const Value operand = value.dtype == Bool ? mask(value, value.span) : spread(value, value.span);
  return call(name, operand.held, value.span, {tile(operand)});
}

Value TileMath::binary(OpCode code, Value a, Value b, Span span) {
  const DType type = compute_type(a.dtype);
  const bool commutes = code != Sub && code != Div;
  if (commutes && a.span < b.span) std::swap(a, b);
  if (!a.is_tile() && code == Sub) return binary(Add, unary("TNEG", b), a, span);
  // TDIVS may multiply by a reciprocal, which is not the quotient.
  if (!b.is_tile() && code != Div)
    return call(cat('T', mnemonic(code), 'S'), type, span, {tile(spread(a, span))}, b.text);
  const Tile left = tile(spread(a, span));
  if (span == kFull && b.span == kByRow) {
    return call(cat("TROWEXPAND", mnemonic(code)), type, span, {left, tile(hold(b, type)).as_column()});
  }
  if (span == kFull && b.span != kFull) {
    return call(cat("TCOLEXPAND", mnemonic(code)), type, span, {left, tile(spread(b, kByColumn))});
  }
  const std::string name = code == Div ? "TDIV<DivAlgorithm::HIGH_PRECISION>" : cat('T', mnemonic(code));
  return call(name, type, span, {left, tile(spread(b, span))});
}

Value TileMath::mask(const Value& value, Span span) {
  return hold(value.is_tile() && value.span == span ? value : spread(value, span), Bool);
}

Value TileMath::bitwise(OpCode code, const Value& a, const Value& b, Span span) {
  const auto operand = [&](const Value& value) {
    return value.dtype == Bool ? mask(value, span) : spread(value, span);
  };
  const Value left = operand(a);
  const Value right = operand(b);
  return call(cat('T', mnemonic(code)), left.held, span, {tile(left), tile(right)}, "",
              code == Xor ? std::optional(scratch_like(left)) : std::nullopt);
}

/// By a scalar count. With a tile of counts, A2A3 would loop on the scalar unit.
Value TileMath::shift(OpCode code, const Value& value, std::int64_t count) {
  const Value operand = spread(value, value.span);
  return call(code == Shl ? "TSHLS" : "TSHRS", operand.held, operand.span, {tile(operand)}, cat(count));
}

Value TileMath::compare(OpCode code, Value a, Value b, Span span) {
  if (compute_type(a.dtype) == I32 && code != Eq && !out_.chip().family->has_registers) {
    // These chips compare integers only for equality.
    const Value equal = compare(Eq, code == Ne ? a : binary(Min, a, b, span), code == Le ? a : b, span);
    return code == Le ? equal : unary("TNOT", equal);
  }
  std::string mode = cat("CmpMode::", mnemonic(code));
  if (!a.is_tile()) {
    std::swap(a, b);
    if (code == Lt || code == Le) mode = code == Lt ? "CmpMode::GT" : "CmpMode::GE";
  }
  const Tile left = tile(spread(a, span));
  return b.is_tile() ? call("TCMP", Bool, span, {left, tile(spread(b, span))}, mode)
                     : call("TCMPS", Bool, span, {left}, cat(b.text, ", ", mode));
}

Value TileMath::select(const Value& condition, const Value& a, const Value& b, Span span) {
  const Tile bits = tile(mask(condition, span));
  const Value chosen = spread(a, span);
  // A2A3's TSELS writes its scratch from the scalar unit, which would have to wait for the vector pipe first.
  const bool takes_scalar = !b.is_tile() && out_.chip().family->has_registers;
  return takes_scalar ? select_tiles(bits, chosen, b) : select_tiles(bits, chosen, spread(b, span));
}

Value TileMath::select_tiles(const Tile& bits, const Value& a, const Value& b) {
  // The device starts each row of a mask on a new byte, and PTO-ISA's host build does not. Whole bytes suit both.
  const auto whole_bytes = [&](const Value& value) {
    Tile wide = tile(value);
    if (wide.rows.capacity > 1) wide.columns.extent = bits.columns.extent * 8;
    return wide;
  };
  Value result = new_value(a.held, a.held, a.span);
  const Tile scratch = out_.new_tile(b.is_tile() ? U32 : a.held, {}, {16, 16});
  if (b.is_tile()) {
    out_.call(Pipe::V, "TSEL", whole_bytes(result), {bits, whole_bytes(a), whole_bytes(b)}, "", scratch);
  } else {
    out_.call(Pipe::V, "TSELS", whole_bytes(result), {bits, whole_bytes(a)}, b.text, scratch);
  }
  return result;
}

/// Shifts by a count that is known to be in range, and the divisions that are shifts.
std::optional<Value> TileMath::by_constant(OpCode code, const Value& a, const Value& b, Span span) {
  if (!b.integer || *b.integer < 0 || *b.integer > INT32_MAX) return std::nullopt;
  const DType type = compute_type(a.dtype);
  std::int64_t count = *b.integer;
  if (code == FloorDiv || code == Mod) {
    if (!std::has_single_bit(static_cast<std::uint64_t>(count))) return std::nullopt;
    if (code == Mod) return bitwise(And, a, constant(type, {.integer = count - 1}), span);
    count = std::countr_zero(static_cast<std::uint64_t>(count));
  }
  if (count >= 32) return std::nullopt;
  return shift(code == Shl ? Shl : Shr, a, count);
}

Value TileMath::wrap(Value value, DType dtype) {
  if (is_integer(dtype) && info(dtype).bytes < 4) {
    const int bits = 8 * info(dtype).bytes;
    value.dtype = I32;
    value = info(dtype).kind == NumberKind::Unsigned ? bitwise(And, value, integer((1 << bits) - 1), value.span)
                                                     : shift(Shr, shift(Shl, value, 32 - bits), 32 - bits);
  }
  return retyped(value, dtype);
}

}  // namespace tw::ascend
