// An epilogue is an elementwise block that can take each of a matmul's sums as it is finished.
#pragma once

#include <optional>
#include <span>

#include "ir/program.h"

namespace tw::cuda {

struct Epilogue {
  const Op* load;         ///< Of the sums.
  std::vector<int> axes;  ///< For each of its axes, the matmul's.
};

/// How a block reads a matmul's sums, if it reads each at its own point.
std::optional<Epilogue> match_epilogue(const Op& matmul, const Op& block);

/// The position of the epilogue of the op at `position`, which may run as late as that. `uses` are the program's
/// `count_private_uses`.
std::optional<std::ptrdiff_t> find_epilogue(const Program& program, std::span<const int> uses, const Region& region,
                                            std::ptrdiff_t position);

}  // namespace tw::cuda
