// The parts of a block that multiplies matrices.
#pragma once

#include "ir/program.h"

namespace tw {

bool is_matmul(const Op& op);

struct MatmulOperands {
  MatmulOperands(const Program& program, const Op& block);

  [[nodiscard]] bool moves_right(int axis) const { return (right_axes & Sym::axis(axis).axes()) != 0; }
  /// How many rows meet each right operand, over all the batch axes.
  [[nodiscard]] Sym all_rows(const Op& block) const;

  /// The domain is any batch axes, and then these three.
  int rows, columns, k;
  /// The last batch axis, if all its matmuls have one right operand, so that it only adds rows. Otherwise -1.
  int more_rows = -1;
  const Op* left = nullptr;
  const Op* right = nullptr;
  unsigned right_axes = 0;
  /// Whether the right operand is anything but a load with fixed strides.
  bool computes_right = false;
  /// Whether it is INT8 in memory and FP32 in the matmul. `right` is then the load, and not the cast.
  bool widens_bytes = false;
};

}  // namespace tw
