// Values that the forward saves for the backward.
#pragma once

#include <vector>

#include "ir/program.h"

namespace tw::autodiff {

struct Residual {
  TensorId value = TensorId::None;
  /// With a first dim for each loop around the value, and room for its largest shape. It follows from the parameters.
  Tensor like;
  /// The values that stand or fall together: the results of one loop.
  TensorId group = TensorId::None;
  /// If not -1, it is no value, but a copy of the parameter at this position: see `find_saved_outputs`.
  int output = -1;
};

/// The values that cost much more to compute again than to write and read: the results of whole-tensor matmuls, and
/// what loops leave. A tile's temporaries never are, and nor is anything that grows faster than the arguments.
std::vector<Residual> find_residuals(const Program& program);

/// Stores each residual's value in the memory at its place in `memories`.
void save_residuals(Program& program, const std::vector<Residual>& residuals, const std::vector<TensorId>& memories);

/// Takes each value from there instead. Its gradient still goes to what would have computed it.
void load_residuals(Program& program, const std::vector<Residual>& residuals, const std::vector<TensorId>& memories);

}  // namespace tw::autodiff
