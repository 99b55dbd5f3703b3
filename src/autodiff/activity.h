#pragma once

#include <span>
#include <vector>

#include "ir/program.h"

namespace tw::autodiff {

/// Activity analysis: a tensor needs a gradient if it varies with a source, and a sink varies with it. Memory counts as
/// one tensor, whenever it is read or written.
class Activity {
 public:
  Activity(const Program& program, std::span<const TensorId> sources, std::span<const TensorId> sinks);

  [[nodiscard]] bool varies(TensorId tensor) const { return varies_[number(tensor)]; }
  [[nodiscard]] bool operator()(TensorId tensor) const { return varies(tensor) && is_useful_[number(tensor)]; }

 private:
  std::vector<bool> varies_;
  std::vector<bool> is_useful_;
};

/// Throws at the line of the first op that a gradient must pass through, but that has no derivative.
void check_differentiable(const Program& program, const Activity& is_active);

}  // namespace tw::autodiff
