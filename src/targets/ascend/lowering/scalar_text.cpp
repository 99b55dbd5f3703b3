#include "targets/ascend/lowering/scalar_text.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <map>

#include "ir/printer.h"
#include "support/text.h"
#include "targets/ascend/chip.h"

namespace tw::ascend {
namespace {

using enum DType;

std::string format_of(DType dtype) {
  static const std::map<DType, std::string_view> kNames = {{F8E4M3, "E4M3"}, {F8E5M2, "E5M2"}, {F8E8M0, "E8M0"},
                                                           {HF8, "HF8"},     {F16, "F16"},     {BF16, "BF16"}};
  return cat("Format::", kNames.at(dtype));
}

std::string float_text(float value) {
  if (std::isnan(value)) return "__builtin_nanf(\"\")";
  if (std::isinf(value)) return value < 0 ? "-__builtin_inff()" : "__builtin_inff()";
  std::array<char, 32> digits{};
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  return text + (text.find_first_of(".e") == std::string::npos ? ".0F" : "F");
}

std::string converted(DType dtype, const std::string& text) { return cat(scalar_type(dtype), '(', text, ')'); }

/// An integer keeps the low bits that its dtype has.
std::string wrapped(DType dtype, const std::string& text) {
  return dtype == compute_type(dtype) ? converted(dtype, text) : converted(I32, converted(dtype, text));
}

}  // namespace

std::string literal_text(DType dtype, const Literal& literal) {
  switch (compute_type(dtype)) {
    case Bool: return literal.integer != 0 ? "true" : "false";
    case F32: return float_text(static_cast<float>(literal.real));
    case F64: return cat("f64{", std::bit_cast<std::uint64_t>(literal.real), "ULL}");
    case I32: return literal.integer == INT32_MIN ? "INT32_MIN" : cat(static_cast<std::int32_t>(literal.integer));
    default: return converted(dtype, cat(static_cast<std::uint64_t>(literal.integer), "ULL"));
  }
}

std::string operation_text(OpCode code, DType result, const std::vector<std::string>& operands) {
  using enum OpCode;
  static const std::map<OpCode, std::string_view> kInfix = {{Add, "+"}, {Sub, "-"}, {Mul, "*"}, {Div, "/"},
                                                            {And, "&"}, {Or, "|"},  {Xor, "^"}, {Eq, "=="},
                                                            {Ne, "!="}, {Lt, "<"},  {Le, "<="}};
  static const std::map<OpCode, Rounding> kRoundings = {
      {Floor, Rounding::Floor}, {Ceil, Rounding::Ceil}, {Trunc, Rounding::Trunc}, {Rint, Rounding::NearestEven}};
  std::string text = cat(info(code).name, '(', join(operands), ')');
  if (kInfix.contains(code)) text = cat(operands[0], ' ', kInfix.at(code), ' ', operands[1]);
  if (kRoundings.contains(code)) text = cat("round_as(Rounding::", kRoundings.at(code), ", ", operands[0], ')');
  if (code == Neg || code == Not) text = cat(code == Neg ? '-' : result == Bool ? '!' : '~', '(', operands[0], ')');
  if (code == Select) text = cat(operands[0], " ? ", operands[1], " : ", operands[2]);
  return is_float(result) ? text : wrapped(result, text);
}

std::string cast_text(const std::string& operand, DType from, DType to, Conversion conversion) {
  if (to == Bool) return from == F64 ? cat("!is_zero(", operand, ')') : cat(operand, " != 0");
  if (!is_float(from) && !is_float(to) && !conversion.saturate) return wrapped(to, operand);
  const bool is_plain = conversion.rounding == Rounding::Default && !conversion.saturate;
  if (is_plain && to == F32 && compute_type(from) == I32) return converted(F32, operand);
  std::string number = cat("exactly(", from == Bool ? converted(I32, operand) : operand, ')');
  if (rounds_in_place(from, to, conversion))
    number = cat("integral(", number, ", Rounding::", conversion.rounding, ')');
  if (!is_plain) number += cat(", Rounding::", conversion.rounding, conversion.saturate ? ", true" : "");
  if (is_integer(to)) return converted(compute_type(to), cat("to_integer<", scalar_type(to), ">(", number, ')'));
  if (!is_narrow_float(to)) return cat("to_", to, '(', number, ')');
  return cat("decode(", format_of(to), ", pack(", format_of(to), ", ", number, "))");
}

std::string decoded_text(const std::string& code, DType held, DType dtype) {
  if (dtype == Bool) return cat('(', code, " != 0)");
  if (held == F64) return cat("f64{", code, '}');
  std::string value = is_narrow_float(held) ? cat("decode(", format_of(held), ", ", code, ')') : code;
  const DType type = compute_type(dtype);
  if (type == F64) return cat("to_f64(exactly(", value, "))");
  return held == type || (is_float(held) && type == F32) ? value : converted(type, value);
}

std::string encoded_text(const std::string& value, DType held) {
  if (held == F64) return cat('(', value, ").bits");
  return converted(code_type(held), is_narrow_float(held) ? cat("encode(", format_of(held), ", ", value, ')') : value);
}

}  // namespace tw::ascend
