// Which units of the chip an op needs.
#pragma once

#include <set>

#include "passes/dependence.h"

namespace tw::ascend {

/// Sets of kinds of core. Work that needs neither is scalar, and every core that gets to it does it for itself.
enum Units : std::uint8_t { kScalar = 0, kVector = 1, kCube = 2, kBoth = 3 };

/// Whether tilelib's scalars.h has an elementwise op, for operands of this compute type.
bool scalar_unit_has(OpCode code, DType type);

class Work {
 public:
  explicit Work(const Program& program);

  /// Whether a tensor is one element that each core keeps in a variable: a run-time float, a carried count or the like.
  [[nodiscard]] bool is_variable(TensorId tensor) const { return variables_.contains(tensor); }
  [[nodiscard]] Units units(const Op& op) const;
  [[nodiscard]] Units units(const Region& region) const;

  /// Its footprints in memory that is not its own.
  [[nodiscard]] std::vector<Footprint> shared_footprints(const Op& op) const;

 private:
  void find_candidates(const Region& region, std::set<TensorId> writable);
  [[nodiscard]] bool is_scalar(const Op& block) const;

  const Program& program_;
  std::set<TensorId> variables_;
};

/// The tensors that are declared inside an op.
std::set<TensorId> declared_in(const Op& op);

}  // namespace tw::ascend
