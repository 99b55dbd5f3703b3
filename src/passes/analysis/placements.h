// Where a program's tensors have been placed, for targets on which every thread or core runs the scalar code.
#pragma once

#include <set>

#include "passes/analysis/dependence.h"

namespace tw {

/// Whether a target's scalar code has an elementwise op, for operands of this compute type.
using ScalarOps = bool (*)(OpCode code, DType type);
inline bool every_op(OpCode /*code*/, DType /*type*/) { return true; }

/// A copy of what each Declare says, so it stays valid while ops move.
class Placements {
 public:
  explicit Placements(const Program& program, ScalarOps scalar_ops = every_op);

  [[nodiscard]] const Storage& operator[](TensorId tensor) const { return storage_[number(tensor)]; }

  /// Of a parameter too: a run-time float is passed by value.
  [[nodiscard]] bool is_in_register(TensorId tensor) const { return (*this)[tensor].space == MemorySpace::Register; }
  [[nodiscard]] bool is_in_memory(TensorId tensor) const;
  /// Whether a block has one point and writes only registers, so that each thread or core runs it for itself.
  [[nodiscard]] bool is_scalar(const Op& block) const;
  /// Whether it is a matmul whose sums go straight to the next op, its epilogue.
  [[nodiscard]] bool fills_accumulator(const Op& op) const;
  /// Leaves out the tensors that the op declares.
  [[nodiscard]] std::vector<Footprint> footprints_in_memory(const Op& op) const;

 private:
  const Program& program_;
  ScalarOps scalar_ops_;
  std::vector<Storage> storage_;
};

inline bool propagates_failure(const Op& op) {
  return op.code == OpCode::Barrier && op.as<Synchronisation>().propagates_failure;
}

/// The tensors that are declared inside an op.
std::set<TensorId> declared_in(const Op& op);

}  // namespace tw
