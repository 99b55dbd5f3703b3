// Constant folding, and the algebraic identities that hold for every IEEE value.
#pragma once

#include <optional>
#include <unordered_map>

#include "interpreter/element.h"
#include "ir/program.h"

namespace tw {

/// Sees a tensor graph's ops in order. It folds only what every target rounds exactly, so no result changes: `x * 1`
/// and `x + -0` become `x`, but `x + 0` and `x * 0` stay, for the sake of -0, the infinities and NaN.
class Folder {
 public:
  explicit Folder(Program& program) : program_(program) {}

  /// Rewrites an elementwise op as a Constant, a Copy or something cheaper, if it can. New inputs go in `before`.
  void fold(Op& op, Region& before);
  /// Learns from an op that stays.
  void note(const Op& op);

  /// The value of each element of an integer or Bool tensor, if that is known.
  [[nodiscard]] std::optional<std::int64_t> integer_constant(TensorId value) const;

 private:
  [[nodiscard]] std::optional<interpreter::Element> constant(TensorId value) const;
  [[nodiscard]] std::optional<interpreter::Element> evaluate(const Op& op) const;
  /// The input that the op gives unchanged, or None.
  [[nodiscard]] TensorId unchanged_input(const Op& op) const;
  void multiply_by_reciprocal(Op& op, Region& before);

  Program& program_;
  std::unordered_map<TensorId, interpreter::Element> constants_;
  std::unordered_map<TensorId, std::pair<OpCode, TensorId>> unary_;  ///< How a negation or the like was made.
};

}  // namespace tw
