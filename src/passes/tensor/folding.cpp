#include "passes/tensor/folding.h"

#include <algorithm>
#include <cmath>

#include "interpreter/arithmetic.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

using enum OpCode;
using interpreter::Element;

bool is_exactly_rounded(OpCode code, DType operands) {
  constexpr std::array kAlways{Copy, Neg, Abs, Not, Floor, Ceil, Trunc, Rint, Sqrt, Add,    Sub,  Mul,    Div,
                               Max,  Min, And, Or,  Xor,   Eq,   Ne,    Lt,   Le,   Select, Cast, Bitcast};
  return !is_float(operands) || std::ranges::count(kAlways, code) > 0;
}

bool is_commutative(OpCode code) {
  return code == Add || code == Mul || code == Max || code == Min || code == And || code == Or || code == Xor;
}

bool is_nan(Element element) { return is_float(element.dtype) && std::isnan(real_value(element)); }

/// Whether `x op right` is `x`.
bool is_right_identity(OpCode code, Element right) {
  const double value = real_value(right);
  const bool is_real = is_float(right.dtype);
  switch (code) {
    case Add: return value == 0 && (!is_real || std::signbit(value));
    case Sub: return value == 0 && !std::signbit(value);
    case Mul:
    case Div: return value == 1;
    case FloorDiv: return !is_real && value == 1;
    case Max: return std::isinf(value) && value < 0;
    case Min: return std::isinf(value) && value > 0;
    case And: return right.dtype == DType::Bool ? value != 0 : value == -1;
    case Or:
    case Xor:
    case Shl:
    case Shr: return value == 0;
    default: return false;
  }
}

Literal literal_of(Element element) {
  return is_float(element.dtype) ? Literal{.real = real_value(element)} : Literal{.integer = integer_value(element)};
}

}  // namespace

std::optional<Element> Folder::constant(TensorId value) const {
  const auto found = constants_.find(value);
  return found == constants_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::int64_t> Folder::integer_constant(TensorId value) const {
  const std::optional<Element> known = constant(value);
  return known ? std::optional(integer_value(*known)) : std::nullopt;
}

void Folder::note(const Op& op) {
  if (op.code == Constant) {
    constants_[op.result] = interpreter::literal_element(program_[op.result].dtype, op.as<Literal>());
  } else if (op.code == IndexValue && op.as<Formula>().value.constant()) {
    constants_[op.result] = interpreter::wrapped(program_[op.result].dtype, op.as<Formula>().value.offset());
  } else if (const auto known = op.code == Remap ? constant(op.inputs[0]) : std::nullopt) {
    constants_[op.result] = convert(*known, program_[op.result].dtype);
  } else if (op.code == Neg || op.code == Not || op.code == Abs) {
    unary_[op.result] = {op.code, op.inputs[0]};
  }
}

std::optional<Element> Folder::evaluate(const Op& op) const {
  const DType dtype = program_[op.result].dtype;
  const auto is_zero = [&](TensorId input) { return integer_constant(input) == 0; };
  if (!is_float(dtype) && (op.code == Mul || op.code == And) && std::ranges::any_of(op.inputs, is_zero))
    return Element{dtype};
  if (!is_float(dtype) && (op.code == Sub || op.code == Xor) && op.inputs[0] == op.inputs[1]) return Element{dtype};
  if (!is_exactly_rounded(op.code, program_[op.inputs.back()].dtype)) return std::nullopt;
  interpreter::Operands operands;
  for (std::size_t input = 0; input < op.inputs.size(); ++input) {
    // A literal does not keep a NaN's bits.
    const std::optional<Element> known = constant(op.inputs[input]);
    if (!known || is_nan(*known)) return std::nullopt;
    operands.at(input) = *known;
  }
  const Element result = interpreter::apply(op, dtype, operands);
  return is_nan(result) ? std::nullopt : std::optional(result);
}

TensorId Folder::unchanged_input(const Op& op) const {
  if (op.code == Select) {
    if (const std::optional<std::int64_t> condition = integer_constant(op.inputs[0]))
      return op.inputs[*condition != 0 ? 1 : 2];
    return op.inputs[1] == op.inputs[2] ? op.inputs[1] : TensorId::None;
  }
  if (op.inputs.size() == 1) {
    const auto inner = unary_.find(op.inputs[0]);
    if (inner == unary_.end() || inner->second.first != op.code ||
        program_[op.inputs[0]].dtype != program_[op.result].dtype)
      return TensorId::None;
    return op.code == Abs ? op.inputs[0] : inner->second.second;
  }
  const bool is_idempotent = op.code == Max || op.code == Min || op.code == And || op.code == Or;
  if (is_idempotent && op.inputs[0] == op.inputs[1]) return op.inputs[0];
  if (const auto right = constant(op.inputs[1]); right && is_right_identity(op.code, *right)) return op.inputs[0];
  const auto left = is_commutative(op.code) ? constant(op.inputs[0]) : std::nullopt;
  return left && is_right_identity(op.code, *left) ? op.inputs[1] : TensorId::None;
}

/// The reciprocal of a power of two is exact, unless it is subnormal or overflows.
void Folder::multiply_by_reciprocal(Op& op, Region& before) {
  constexpr int kLargestExponent = 126;
  const std::optional<Element> divisor = constant(op.inputs[1]);
  int exponent = 0;
  if (!divisor || std::abs(std::frexp(real_value(*divisor), &exponent)) != 0.5 ||
      std::abs(exponent - 1) > kLargestExponent)
    return;
  const Tensor result = program_[op.result];
  const Op reciprocal{.code = Constant, .attributes = Literal{.real = 1 / real_value(*divisor)}, .where = op.where};
  op.code = Mul;
  op.inputs[1] = append(program_, before, reciprocal, result.dtype, result.shape);
}

void Folder::fold(Op& op, Region& before) {
  if (info(op.code).group != OpGroup::Elementwise) return;
  if (const std::optional<Element> known = evaluate(op)) {
    op.code = Constant;
    op.inputs.clear();
    op.attributes = literal_of(*known);
    return;
  }
  const DType dtype = program_[op.result].dtype;
  // An integer op also wraps to its result's dtype, which a copy does not.
  if (const TensorId same = unchanged_input(op);
      same != TensorId::None && (program_[same].dtype == dtype || (is_float(dtype) && dtype == compute_type(dtype)))) {
    op.code = Copy;
    op.inputs = {same};
  } else if (op.code == Div) {
    multiply_by_reciprocal(op, before);
  }
}

}  // namespace tw
