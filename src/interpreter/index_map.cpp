#include "interpreter/index_map.h"

#include <algorithm>

#include "support/text.h"

namespace tw::interpreter {
namespace {

std::int64_t wrapping_product(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

std::int64_t wrapping_quotient(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return wrapping_product(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace

PointFormula::PointFormula(const Sym& expression, const State& state, std::size_t rank) {
  if ((expression.axes() >> rank) != 0) throw Violation(cat("evaluates ", expression, " at points of rank ", rank));
  if (expression.axes() == 0 || expression.is_axis()) {
    add_term(expression, 1, state, rank);
  } else if (expression.kind() == Sym::Kind::Sum) {
    constant_ = static_cast<std::uint64_t>(expression.offset());
    for (std::size_t term = 0; term < expression.operands().size(); ++term) {
      add_term(expression.operands()[term], static_cast<std::uint64_t>(expression.coefficients()[term]), state, rank);
    }
  } else {
    kind_ = expression.kind();
    for (const Sym& operand : expression.operands()) operands_.emplace_back(operand, state, rank);
  }
}

void PointFormula::add_term(const Sym& term, std::uint64_t coefficient, const State& state, std::size_t rank) {
  if (term.axes() == 0) {
    constant_ += coefficient * static_cast<std::uint64_t>(state.value(term));
  } else if (term.is_axis()) {
    steps_.push_back({static_cast<std::size_t>(term.id()), coefficient});
  } else {
    operands_.emplace_back(term, state, rank).coefficient_ = coefficient;
  }
}

std::int64_t PointFormula::nonlinear(Point point) const {
  std::int64_t value = operands_.front()(point);
  if (kind_ == Sym::Kind::NonNegative) return static_cast<std::int64_t>(value >= 0);
  if (kind_ == Sym::Kind::IsZero) return static_cast<std::int64_t>(value == 0);
  for (const PointFormula& operand : std::span(operands_).subspan(1)) {
    const std::int64_t next = operand(point);
    switch (kind_) {
      case Sym::Kind::Product: value = wrapping_product(value, next); break;
      case Sym::Kind::FloorDiv: value = wrapping_quotient(value, next); break;
      case Sym::Kind::Min: value = std::min(value, next); break;
      default: value = std::max(value, next); break;
    }
  }
  return value;
}

IndexMap::IndexMap(std::span<const Sym> index, const State& state, std::size_t rank) : position_(index.size()) {
  dims_.reserve(index.size());
  for (const Sym& expression : index) dims_.emplace_back(expression, state, rank);
}

void IndexMap::add(int dim, Element indirect) {
  std::int64_t& index = position_.at(static_cast<std::size_t>(dim));
  if (__builtin_add_overflow(index, integer_value(indirect), &index)) throw Violation("has an index that overflows");
}

Axes mentioned_axes(std::span<const Sym> expressions) {
  Axes axes = 0;
  for (const Sym& expression : expressions) axes |= expression.axes();
  return axes;
}

}  // namespace tw::interpreter
