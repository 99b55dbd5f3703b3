// Formulas over the values of a block, for the functions that the vector unit lacks.
#pragma once

#include <memory>

#include "targets/ascend/lowering/tile_math.h"

namespace tw::ascend::terms {

/// A value with operators, or a constant. C++ leaves the order of operands open, so nothing is emitted until `value`.
class Term {
 public:
  using Make = std::function<Value(TileMath&)>;

  explicit Term(Make make) : node_(std::make_shared<Node>(Node{std::move(make)})) {}
  Term(const Value& value) : Term(Make([value](TileMath&) { return value; })) {}
  Term(double constant) : Term(TileMath::real(static_cast<float>(constant))) {}

  Value value(TileMath& math) const {
    if (!node_->made) node_->made = node_->make(math);
    return *node_->made;
  }

 private:
  struct Node {
    Make make;
    std::optional<Value> made;
  };
  std::shared_ptr<Node> node_;
};

inline Term op(OpCode code, const std::vector<Term>& operands) {
  return Term([=](TileMath& math) {
    std::vector<Value> inputs;
    for (const Term& operand : operands) inputs.push_back(operand.value(math));
    return math.apply(code, info(code).compares ? DType::Bool : compute_type(inputs.back().dtype), inputs);
  });
}

inline Term bits_as(DType dtype, const Term& x) {
  return Term([=](TileMath& math) {
    const Value value = x.value(math);
    return math.bitcast(retyped(value, compute_type(value.dtype)), dtype);
  });
}

inline Term converted(DType dtype, const Term& x) {
  return Term([=](TileMath& math) { return math.cast(x.value(math), dtype, {.saturate = dtype == DType::I32}); });
}

inline Term word(std::int32_t value) { return TileMath::integer(value); }
inline Term masked(const Term& bits, std::int32_t mask) { return op(OpCode::And, {bits, word(mask)}); }
inline Term left(const Term& bits, int count) { return op(OpCode::Shl, {bits, word(count)}); }
inline Term right(const Term& bits, int count) { return op(OpCode::Shr, {bits, word(count)}); }
inline Term operator+(const Term& a, const Term& b) { return op(OpCode::Add, {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return op(OpCode::Sub, {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return op(OpCode::Mul, {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return op(OpCode::Div, {a, b}); }
inline Term operator-(const Term& a) { return op(OpCode::Neg, {a}); }
inline Term operator<(const Term& a, const Term& b) { return op(OpCode::Lt, {a, b}); }
inline Term equal(const Term& a, const Term& b) { return op(OpCode::Eq, {a, b}); }
inline Term choose(const Term& condition, const Term& a, const Term& b) {
  return op(OpCode::Select, {condition, a, b});
}
inline Term size(const Term& x) { return op(OpCode::Abs, {x}); }
inline Term root(const Term& x) { return op(OpCode::Sqrt, {x}); }
inline Term between(const Term& x, double low, double high) {
  return op(OpCode::Min, {op(OpCode::Max, {x, low}), high});
}

/// Lowest power first.
inline Term polynomial(const Term& x, std::initializer_list<double> coefficients) {
  Term total = *std::rbegin(coefficients);
  for (auto next = std::rbegin(coefficients) + 1; next != std::rend(coefficients); ++next) total = total * x + *next;
  return total;
}

inline Term with_sign_of(const Term& x, const Term& magnitude) {
  const Term sign = op(OpCode::And, {bits_as(DType::I32, x), word(INT32_MIN)});
  return bits_as(DType::F32, op(OpCode::Or, {bits_as(DType::I32, size(magnitude)), sign}));
}

}  // namespace tw::ascend::terms
