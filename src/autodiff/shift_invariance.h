// A softmax subtracts a maximum that changes nothing but rounding. This proves that of a maximum, however it is spelt.
#pragma once

#include <map>
#include <set>

#include "ir/program.h"

namespace tw::autodiff {

struct ShiftInvariance {
  /// Maxima that could be replaced by any other values of their shapes with no effect on the outputs.
  std::set<TensorId> maxima;
  /// The arguments of loops that hold such a maximum from the iteration before, if it may safely be larger, and whether
  /// all that depends on each starts at zero.
  std::map<TensorId, bool> running;
};

/// `outputs` is the memory that the caller sees.
ShiftInvariance find_shift_invariance(const Program& program, const std::set<TensorId>& outputs);

}  // namespace tw::autodiff
