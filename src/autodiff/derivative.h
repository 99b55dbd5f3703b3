// Reverse-mode differentiation of a recorded program. What it makes are recorded programs too.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ir/program.h"

namespace tw {

/// A backward program takes, in this order: every argument of the primal, with what it held before the call; the
/// residuals, if it uses them; and the gradient of each seeded output, in that output's dtype and shape. It writes
/// none of those. It has a result for each wanted argument: the gradient of what that held before the call.
struct Backward {
  Program program;
  /// For each of its arguments, whether it reads the elements. Of the others it needs only the shape.
  std::vector<bool> reads;
};

/// The derivative of a program with respect to some of its arguments. Lists have an entry for each of its parameters.
class Derivative {
 public:
  /// `wanted` marks float tensor arguments. `same_as` is as in `Layout`, and may be empty: an argument that is the same
  /// as an earlier one is neither wanted nor seeded, since the earlier stands for both.
  /// Throws, at the user's line, if a gradient would have to pass through what has no derivative.
  Derivative(const Program& primal, std::vector<bool> wanted, const std::vector<int>& same_as = {});

  /// The float arguments that the primal writes, and its float results.
  [[nodiscard]] const std::vector<bool>& outputs() const;
  /// Those of them whose values after the call vary with a wanted argument.
  [[nodiscard]] const std::vector<bool>& varying_outputs() const;

  /// The primal with further results, the residuals: values that cost less to save than to compute again. Nothing if
  /// there are none.
  [[nodiscard]] const std::optional<Program>& forward() const;
  /// If the residuals are only copies of outputs, the positions of those. A caller who keeps them needs no `forward`.
  [[nodiscard]] std::vector<int> saved_outputs() const;

  /// `seeded` marks the outputs that have a gradient. Without residuals, the backward is a function of the arguments
  /// alone, and only then is its own derivative the primal's second.
  [[nodiscard]] Backward backward(const std::vector<bool>& seeded, bool uses_residuals) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tw
