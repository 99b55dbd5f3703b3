#include "builder/ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "support/text.h"

namespace tw::ops {
namespace {

using enum OpCode;

std::vector<Input> read_inputs(Builder& builder, std::span<const Operand> operands) {
  std::vector<Input> inputs;
  inputs.reserve(operands.size());
  for (const Operand& operand : operands) inputs.push_back(read_input(builder, operand));
  return inputs;
}

Shape common_shape(Builder& builder, std::span<const Input> inputs) {
  Shape shape;
  for (const Input& input : inputs) shape = broadcast_shapes(builder, shape, input.variable.shape);
  return shape;
}

bool is_one_of(OpCode code, std::initializer_list<OpCode> codes) { return std::ranges::count(codes, code) > 0; }

std::optional<double> known_number(const Operand& operand) {
  if (const auto* real = std::get_if<double>(&operand)) return *real;
  const auto* integer = std::get_if<Sym>(&operand);
  if (integer != nullptr && integer->constant()) return static_cast<double>(integer->offset());
  return std::nullopt;
}

void check_divisor(Builder& builder, const Input& divisor, DType dtype) {
  const std::string text = "integer division by zero";
  if (!divisor.is_value()) {
    const auto* flag = std::get_if<bool>(&divisor.operand);
    const auto* integer = std::get_if<Sym>(&divisor.operand);
    if (flag != nullptr) require(builder, *flag ? 1 : 0, ErrorKind::ZeroDivision, text);
    if (integer != nullptr) require(builder, ne(*integer, 0), ErrorKind::ZeroDivision, text);
    return;
  }
  const Variable nonzero = compute_with(builder, Ne, coerce(builder, divisor.variable, dtype), 0);
  builder.emit({.code = CheckEach,
                .inputs = {nonzero.tensor},
                .attributes = Assertion{.message = builder.add_message(ErrorKind::ZeroDivision, text)}});
}

/// Powers that a few multiplications or one root give as exactly as `Pow` does.
std::optional<Variable> small_power(Builder& builder, const Variable& base, double exponent) {
  const auto times = [&](const Variable& a, const Variable& b) { return compute(builder, Mul, base.dtype, {a, b}); };
  if (exponent == 1) return compute(builder, Copy, base.dtype, {base});
  if (exponent == 2) return times(base, base);
  if (exponent == 3) return times(times(base, base), base);
  if (exponent == 4) {
    const Variable square = times(base, base);
    return times(square, square);
  }
  if (!is_float(base.dtype)) return std::nullopt;
  if (std::abs(exponent) == 0.5) return compute(builder, exponent > 0 ? Sqrt : Rsqrt, base.dtype, {base});
  if (exponent != -1 && exponent != -2) return std::nullopt;
  const Variable one = constant(builder, compute_type(base.dtype), base.shape, 1);
  const Variable inverse = compute(builder, Div, base.dtype, {one, base});
  return exponent == -1 ? inverse : times(inverse, inverse);
}

Sym compare_integers(OpCode code, const Sym& a, const Sym& b) {
  if (code == Eq || code == Ne) return code == Eq ? eq(a, b) : ne(a, b);
  return code == Lt ? lt(a, b) : le(a, b);
}

Variable compare(Builder& builder, OpCode code, std::vector<Input> inputs, DType dtype, const Shape& shape) {
  if (dtype == DType::Bool) dtype = DType::I32;
  const std::size_t other = inputs[0].is_tensor() ? 1 : 0;
  const Input tensor = inputs[1 - other];
  const bool with_number = tensor.is_tensor() && !inputs[other].is_tensor();
  if (with_number && info(dtype).bytes == 2 && is_float(dtype) && stored_dtype(builder, tensor.variable) == dtype) {
    // As in PyTorch, a BF16 tensor that was filled with 0.1 equals 0.1.
    inputs[other] = {Value{}, converted(builder, inputs[other], {dtype}, {})};
  }
  const auto* integer = with_number && is_integer(dtype) ? std::get_if<Sym>(&inputs[other].operand) : nullptr;
  const Overflow overflow = integer != nullptr ? Overflow::Wrap : Overflow::Refuse;
  const Variable left = coerce(builder, inputs[0], dtype, shape, overflow);
  Variable result = compute(builder, code, dtype, {left, coerce(builder, inputs[1], dtype, shape, overflow)});
  if (integer == nullptr || fits(*integer, dtype) == 1) return result;
  // Every element compares with a number outside the dtype's range as zero does.
  const Sym outside = other == 1 ? compare_integers(code, 0, *integer) : compare_integers(code, *integer, 0);
  const auto truth = [&](const Sym& value) { return coerce(builder, read_input(builder, value), DType::Bool, shape); };
  const Variable in_range = truth(fits(*integer, dtype));
  return choose(builder, in_range, result, truth(outside));
}

/// What arithmetic on Bool stands for.
OpCode on_booleans(const Builder& builder, OpCode code) {
  if (is_one_of(code, {Add, Max})) return Or;
  if (is_one_of(code, {Mul, Min})) return And;
  if (code == Abs) return Copy;
  if (is_one_of(code, {Sub, Neg})) {
    builder.fail(ErrorKind::Type, "DT_BOOL cannot be subtracted or negated; use ^ or ~, or cast it to an integer");
  }
  return code;
}

Variable arithmetic(Builder& builder, OpCode code, const std::vector<Input>& inputs, DType dtype, const Shape& shape) {
  if (!is_float(dtype) && is_one_of(code, {Floor, Ceil, Trunc, Rint})) code = Copy;
  if (dtype == DType::Bool) code = on_booleans(builder, code);
  if (info(code).accepts == kFloats && !is_float(dtype)) dtype = DType::F32;
  if (!accepts(code, dtype)) {
    builder.fail(ErrorKind::Type, cat(info(code).name, " takes ", is_float(dtype) ? "integers" : "numbers", ", not ",
                                      name_of({dtype}), "; convert with pypto.cast"));
  }
  if (is_integer(dtype) && is_one_of(code, {FloorDiv, Mod, Fmod})) check_divisor(builder, inputs[1], dtype);
  // With no integer tensor, the dtype is only a default, which a run-time number must not wrap to.
  const auto is_integer_tensor = [](const Input& input) {
    return input.is_tensor() && is_integer(input.variable.dtype);
  };
  const bool wraps = is_one_of(code, {Add, Sub, Mul, And, Or, Xor}) && std::ranges::any_of(inputs, is_integer_tensor);
  const Overflow overflow = wraps ? Overflow::Wrap : Overflow::Refuse;
  std::vector<Variable> ready{coerce(builder, inputs[0], dtype, shape, overflow)};
  if (const auto exponent = code == Pow ? known_number(inputs[1].operand) : std::nullopt) {
    if (*exponent < 0 && !is_float(dtype)) {
      builder.fail(ErrorKind::Value, "an integer cannot be raised to a negative power; cast it to a float first");
    }
    if (const auto power = small_power(builder, ready[0], *exponent)) return *power;
  }
  if (inputs.size() > 1) ready.push_back(coerce(builder, inputs[1], dtype, shape, overflow));
  return compute(builder, code, dtype, ready);
}

}  // namespace

Value elementwise(Builder& builder, OpCode code, std::span<const Operand> operands) {
  if (code > Le || std::ssize(operands) != info(code).min_inputs) {
    internal_error(cat(info(code).name, " is not an elementwise operation of ", operands.size(), " operands"));
  }
  const std::vector<Input> inputs = read_inputs(builder, operands);
  DType dtype = result_type(builder, inputs);
  const bool weak =
      std::ranges::none_of(inputs, &Input::is_tensor) && (is_float(dtype) || info(code).accepts == kFloats);
  if (weak) dtype = DType::F64;
  const Shape shape = common_shape(builder, inputs);
  if (info(code).compares) return builder.add(compare(builder, code, inputs, dtype, shape));
  Variable result = arithmetic(builder, code, inputs, dtype, shape);
  result.weak = weak;
  return builder.add(result);
}

Value where(Builder& builder, const Operand& condition, const Operand& if_true, const Operand& if_false) {
  const std::vector<Input> inputs = read_inputs(builder, std::vector{condition, if_true, if_false});
  if (inputs[0].is_value() && is_float(inputs[0].variable.dtype)) {
    builder.fail(ErrorKind::Type, cat("the condition of where is ", name_of(type_of(inputs[0].variable)),
                                      ", not DT_BOOL; compare it, as in `condition != 0`"));
  }
  const std::span<const Input> branches = std::span(inputs).subspan(1);
  DType dtype = result_type(builder, branches);
  const auto is_known = [](const Input& input) { return known_number(input.operand).has_value(); };
  if (std::ranges::all_of(branches, is_known)) dtype = DType::F32;
  const Shape shape = common_shape(builder, inputs);
  const Variable mask = coerce(builder, inputs[0], DType::Bool, shape);
  const Variable first = coerce(builder, branches[0], dtype, shape);
  Variable result = choose(builder, mask, first, coerce(builder, branches[1], dtype, shape));
  const DType stored = stored_dtype(builder, result);
  if (stored != dtype && stored != compute_type(dtype)) result = compute(builder, Copy, dtype, {result});
  if (branches[0].variable.nibble == branches[1].variable.nibble) result.nibble = branches[0].variable.nibble;
  return builder.add(result);
}

DType promoted_dtype(Builder& builder, std::span<const Operand> operands) {
  return result_type(builder, read_inputs(builder, operands));
}

Value clone(Builder& builder, Value input) {
  const Variable source = read(builder, input);
  return publish(builder, source, source);
}

void check_that(Builder& builder, const Operand& condition, const std::string& text) {
  const Input input = read_input(builder, condition);
  if (const auto* integer = std::get_if<Sym>(&input.operand)) {
    builder.check(ne(*integer, 0), ErrorKind::Check, text);
    return;
  }
  const Variable holds = coerce(builder, input, DType::Bool, input.variable.shape);
  builder.emit({.code = CheckEach,
                .inputs = {holds.tensor},
                .attributes = Assertion{.message = builder.add_message(ErrorKind::Check, text)}});
}

}  // namespace tw::ops
