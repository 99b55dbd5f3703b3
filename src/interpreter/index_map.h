#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "interpreter/state.h"

namespace tw::interpreter {

/// An expression over axes, with all its other symbols evaluated once.
class PointFormula {
 public:
  PointFormula(const Sym& expression, const State& state, std::size_t rank);

  std::int64_t operator()(Point point) const {
    return kind_ == Sym::Kind::Sum ? static_cast<std::int64_t>(sum(point)) : nonlinear(point);
  }

 private:
  struct Step {
    std::size_t axis;
    std::uint64_t size;
  };

  /// Unsigned, since the arithmetic wraps.
  [[nodiscard]] std::uint64_t sum(Point point) const {
    std::uint64_t total = constant_;
    for (const Step& step : steps_) total += step.size * static_cast<std::uint64_t>(point[step.axis]);
    for (const PointFormula& term : operands_) total += term.coefficient_ * static_cast<std::uint64_t>(term(point));
    return total;
  }
  [[nodiscard]] std::int64_t nonlinear(Point point) const;
  void add_term(const Sym& term, std::uint64_t coefficient, const State& state, std::size_t rank);

  Sym::Kind kind_ = Sym::Kind::Sum;
  std::uint64_t coefficient_ = 1;  ///< In the sum that this is a term of.
  std::uint64_t constant_ = 0;
  std::vector<Step> steps_;
  std::vector<PointFormula> operands_;
};

/// Takes the points of one op to positions in a tensor.
class IndexMap {
 public:
  IndexMap(std::span<const Sym> index, const State& state, std::size_t rank);

  /// The position stays until the next call.
  Point operator()(Point point) {
    for (std::size_t dim = 0; dim < dims_.size(); ++dim) position_[dim] = dims_[dim](point);
    return position_;
  }

  /// The same, with `indirect(k)` added on `dims[k]`.
  template <class Source>
  Point operator()(Point point, std::span<const int> dims, const Source& indirect) {
    (*this)(point);
    for (std::size_t position = 0; position < dims.size(); ++position) add(dims[position], indirect(position));
    return position_;
  }

 private:
  void add(int dim, Element indirect);

  std::vector<PointFormula> dims_;
  Extents position_;
};

/// The axes that any of the expressions mentions.
Axes mentioned_axes(std::span<const Sym> expressions);

}  // namespace tw::interpreter
