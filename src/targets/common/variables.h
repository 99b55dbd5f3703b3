// For targets on which every core runs the scalar part of a program for itself.
#pragma once

#include <set>

#include "passes/analysis/dependence.h"

namespace tw {

class Variables {
 public:
  /// Whether scalar code has an elementwise op, for operands of this compute type.
  using ScalarOps = bool (*)(OpCode code, DType type);

  Variables(const Program& program, ScalarOps scalar_ops);

  /// Whether a tensor is one element that each core keeps in a variable: a run-time float, a carried count or the like.
  [[nodiscard]] bool is_variable(TensorId tensor) const { return variables_.contains(tensor); }
  /// Whether a block has one point, and writes only variables.
  [[nodiscard]] bool is_scalar(const Op& block) const;
  /// Its footprints in memory that is not its own.
  [[nodiscard]] std::vector<Footprint> shared_footprints(const Op& op) const;

 private:
  void find_candidates(const Region& region, std::set<TensorId> writable);

  const Program& program_;
  ScalarOps scalar_ops_;
  std::set<TensorId> variables_;
};

/// The tensors that are declared inside an op.
std::set<TensorId> declared_in(const Op& op);

}  // namespace tw
