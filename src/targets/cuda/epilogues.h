#pragma once

#include <optional>
#include <span>

#include "ir/program.h"

namespace tw::cuda {

/// An elementwise block that can take each of a matmul's sums as it is finished, so that they never reach memory.
struct Epilogue {
  std::size_t position;   ///< In the matmul's region. The matmul may run as late as this.
  const Op* load;         ///< Of the sums.
  std::vector<int> axes;  ///< For each of its axes, the matmul's.
};

/// `uses` are the program's `count_private_uses`.
std::optional<Epilogue> find_epilogue(const Program& program, std::span<const int> uses, const Region& region,
                                      std::size_t position);

}  // namespace tw::cuda
