#include "builder/scalars.h"

#include <bit>
#include <map>

#include "builder/state.h"
#include "builder/transfer.h"
#include "support/text.h"

namespace tw {
namespace {

constexpr std::int64_t kWidestShift = 62;
constexpr std::int64_t kHighestExpandedPower = 4;

OpCode elementwise_op(std::string_view name) {
  const std::optional<OpCode> code = find_op(name);
  if (!code || info(*code).group != OpGroup::Elementwise) internal_error(cat("no elementwise op is named ", name));
  return *code;
}

TensorId integer_tensor(Builder& builder, const Sym& value) {
  return builder.emit({.code = OpCode::IndexValue, .attributes = Formula{value}}, DType::I64, {});
}

Value add_float(Builder& builder, TensorId tensor) {
  return builder.add({.tensor = tensor, .dtype = DType::F64, .weak = true});
}

/// What has no symbolic form is computed on tensors of rank 0.
Sym through_tensors(Builder* builder, OpCode code, const Sym& a, const Sym& b) {
  if (builder == nullptr) {
    throw Error(ErrorKind::Unsupported, cat("'", info(code).name, "' of symbolic scalars works only inside a kernel"));
  }
  const TensorId result = builder->emit(
      {.code = code, .inputs = {integer_tensor(*builder, a), integer_tensor(*builder, b)}}, DType::I64, {});
  BuilderState& state = builder->state();
  return put_read_integer(state, state.here(), result, Sym::symbol("t"), state.from_data(a) || state.from_data(b));
}

Sym bitwise(Builder* builder, OpCode code, const Sym& a, const Sym& b) {
  if (is_flag(a) && is_flag(b)) {
    if (code == OpCode::Xor) return ne(a, b);
    return code == OpCode::And ? logical_and(a, b) : logical_or(a, b);
  }
  for (const auto& [value, mask] : {std::pair(a, b.constant()), std::pair(b, a.constant())}) {
    const bool low_bits = mask && *mask >= 0 && *mask < (std::int64_t{1} << kWidestShift) &&
                          std::has_single_bit(static_cast<std::uint64_t>(*mask + 1));
    if (code == OpCode::And && low_bits) return floor_mod(value, *mask + 1);
  }
  return through_tensors(builder, code, a, b);
}

Sym shift(Builder* builder, OpCode code, const Sym& a, const Sym& b) {
  if (const auto count = b.constant(); count && *count >= 0 && *count <= kWidestShift) {
    const Sym factor = std::int64_t{1} << *count;
    return code == OpCode::Shl ? a * factor : floor_div(a, factor);
  }
  if (builder != nullptr) builder->check(le(0, b), ErrorKind::Value, "the shift count {} is negative", {b});
  return through_tensors(builder, code, a, b);
}

Sym integer_power(Builder* builder, const Sym& a, const Sym& b) {
  if (const auto exponent = b.constant(); exponent && *exponent >= 0 && *exponent <= kHighestExpandedPower) {
    return product(std::vector<Sym>(static_cast<std::size_t>(*exponent), a));
  }
  if (builder != nullptr) {
    builder->check(le(0, b), ErrorKind::Value, "an integer is raised to the power {}. Make the base a float", {b});
  }
  return through_tensors(builder, OpCode::Pow, a, b);
}

Sym apply_integer_operation(Builder* builder, std::string_view name, const Sym& a, const Sym& b) {
  using Function = Sym (*)(const Sym&, const Sym&);
  static const std::map<std::string_view, Function> kSymbolic = {
      {"add", operator+}, {"sub", operator-}, {"mul", operator*}, {"floordiv", floor_div},
      {"mod", floor_mod}, {"min", min},       {"max", max},       {"eq", eq},
      {"ne", ne},         {"lt", lt},         {"le", le},
  };
  if (name == "floordiv" || name == "mod") {
    if (builder == nullptr && b == Sym(0)) throw Error(ErrorKind::ZeroDivision, "integer division by zero");
    if (builder != nullptr) builder->check(ne(b, 0), ErrorKind::ZeroDivision, "integer division of {} by zero", {a});
  }
  if (const auto found = kSymbolic.find(name); found != kSymbolic.end()) return found->second(a, b);
  if (name == "and_") return bitwise(builder, OpCode::And, a, b);
  if (name == "or_") return bitwise(builder, OpCode::Or, a, b);
  if (name == "xor") return bitwise(builder, OpCode::Xor, a, b);
  if (name == "lshift") return shift(builder, OpCode::Shl, a, b);
  if (name == "rshift") return shift(builder, OpCode::Shr, a, b);
  if (name == "pow") return integer_power(builder, a, b);
  if (name == "gcd") return through_tensors(builder, OpCode::Gcd, a, b);
  internal_error(cat("no integer operation is named ", name));
}

TensorId apply_to_floats(Builder& builder, OpCode code, const std::vector<Value>& operands) {
  Op op{.code = code};
  for (const Value operand : operands) op.inputs.push_back(builder.resolve(operand).tensor);
  return builder.emit(std::move(op), info(code).compares ? DType::Bool : DType::F64, {});
}

}  // namespace

Sym integer_operation(Builder* builder, std::string_view name, const Sym& a, const Sym& b) {
  if (builder == nullptr) return apply_integer_operation(nullptr, name, a, b);
  const Sym left = builder->resolve(a);
  const Sym right = builder->resolve(b);
  return builder->resolve(apply_integer_operation(builder, name, left, right));
}

Value float_constant(Builder& builder, double value) {
  return add_float(builder,
                   builder.emit({.code = OpCode::Constant, .attributes = Literal{.real = value}}, DType::F64, {}));
}

Value float_from_integer(Builder& builder, const Sym& value) {
  const TensorId integer = integer_tensor(builder, builder.resolve(value));
  return add_float(
      builder, builder.emit({.code = OpCode::Cast, .inputs = {integer}, .attributes = Conversion{}}, DType::F64, {}));
}

Value tensor_from_integer(Builder& builder, const Sym& value) {
  return builder.add({.tensor = integer_tensor(builder, builder.resolve(value)), .dtype = DType::I64});
}

Value float_operation(Builder& builder, std::string_view name, const std::vector<Value>& operands) {
  return add_float(builder, apply_to_floats(builder, elementwise_op(name), operands));
}

Value float_extreme(Builder& builder, bool largest, Value a, Value b) {
  const TensorId replaces = apply_to_floats(builder, OpCode::Lt, largest ? std::vector{a, b} : std::vector{b, a});
  Op choice{.code = OpCode::Select, .inputs = {replaces, builder.describe(b).tensor, builder.describe(a).tensor}};
  return add_float(builder, builder.emit(std::move(choice), DType::F64, {}));
}

Value select_float(Builder& builder, const Sym& condition, Value if_true, Value if_false) {
  Op test{.code = OpCode::Ne, .inputs = {integer_tensor(builder, condition), integer_tensor(builder, 0)}};
  const TensorId holds = builder.emit(std::move(test), DType::Bool, {});
  Op choice{.code = OpCode::Select,
            .inputs = {holds, builder.resolve(if_true).tensor, builder.resolve(if_false).tensor}};
  return add_float(builder, builder.emit(std::move(choice), DType::F64, {}));
}

Sym compare_floats(Builder& builder, std::string_view name, Value a, Value b) {
  const TensorId holds = apply_to_floats(builder, elementwise_op(name), {a, b});
  return put_read_integer(builder.state(), builder.state().here(), holds, Sym::symbol("holds", Sym(0), Sym(1)), false);
}

Sym integer_from_float(Builder& builder, Value value) {
  const Value magnitude = float_operation(builder, "abs", {value});
  builder.check(compare_floats(builder, "lt", magnitude, float_constant(builder, 0x1p63)), ErrorKind::Value,
                "a float that is NaN, infinite or too large cannot become a 64-bit integer");
  const TensorId integer = builder.emit(
      {.code = OpCode::Cast, .inputs = {builder.resolve(value).tensor}, .attributes = Conversion{}}, DType::I64, {});
  return put_read_integer(builder.state(), builder.state().here(), integer, Sym::symbol("t"), false);
}

}  // namespace tw
