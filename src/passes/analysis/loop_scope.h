#pragma once

#include <set>

#include "ir/program.h"

namespace tw {

/// What a loop's body defines, and so what may differ from one iteration to the next.
class LoopScope {
 public:
  explicit LoopScope(const Op& loop);
  /// Of some ops, without any index.
  explicit LoopScope(std::span<const Op> ops);

  /// Whether it is a value or a local tensor that each iteration has for itself.
  [[nodiscard]] bool defines(TensorId tensor) const { return tensors_.contains(tensor); }
  [[nodiscard]] bool is_invariant(const Sym& value) const;

 private:
  void add(const Op& op);

  std::set<TensorId> tensors_;
  std::set<SymbolId> symbols_;
};

}  // namespace tw
