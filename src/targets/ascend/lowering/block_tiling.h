// Which two axes of a block its tiles span, and how large they are.
#pragma once

#include "targets/ascend/lowering/context.h"

namespace tw::ascend {

struct BlockTiling {
  /// The block's. An axis that merged into the next has 1, and that one the product.
  Shape extents;
  std::array<int, 2> axes = {-1, -1};  ///< Of the rows and of the columns, where it has them.
  std::array<std::int64_t, 2> lengths = {1, 1};
  bool has_merged_columns = false;
  bool is_ordered = false;  ///< Its points must run in row-major order.

  [[nodiscard]] Span present() const {
    return (axes[0] >= 0 ? kByRow : kUniform) | (axes[1] >= 0 ? kByColumn : kUniform);
  }
};

/// Also notes the choice in the block's budget.
BlockTiling choose_tiling(Context& context, const Op& block);

}  // namespace tw::ascend
