#pragma once

#include "ir/program.h"

namespace tw {

struct WorkEstimate {
  Sym work;  ///< In element operations.
  Sym ways;  ///< The most iterations that any parallel loop inside has.
};

/// Of one iteration, from what is known before the loop starts. `matmul_speedup` multiply-adds count as one operation.
WorkEstimate estimate_work(const Op& loop, std::int64_t matmul_speedup = 1);

}  // namespace tw
