// Rough times, for choices that are made long before the simulator could time them.
#pragma once

#include "targets/ascend/chip.h"
#include "targets/ascend/graph/units.h"
#include "targets/common/sizes.h"

namespace tw::ascend {

/// The cycles that each pipe of a cube core spends on one tile of a matmul's result.
struct MatmulCycles {
  double loading, multiplying, storing;
};
MatmulCycles matmul_cycles(const Program& program, const Op& block, const Chip& chip, std::int64_t rows,
                           std::int64_t columns, std::int64_t depth);

/// What a barrier adds, since the last store before it and the first load after it overlap nothing.
inline double barrier_cycles(std::int64_t groups) {
  using tl::npu::Assumed;
  return (groups > 1 ? Assumed::kChipBarrier : 2 * Assumed::kGroupSignal) + 2 * Assumed::kTransferLatency;
}

/// How long the busiest core of each kind works.
struct Busy {
  double cube = 0, vector = 0;

  Busy& operator+=(const Busy& other) { return *this = {cube + other.cube, vector + other.vector}; }
  [[nodiscard]] double longer() const { return std::max(cube, vector); }
};

class CycleEstimator {
 public:
  CycleEstimator(const Program& program, const Chip& chip, const Sizes& sizes, const Work& work)
      : program_(program), chip_(chip), sizes_(sizes), work_(work) {}

  /// Of an op that this many core groups share, as far as it is scheduled.
  [[nodiscard]] Busy busy(const Op& op, std::int64_t groups) const;

 private:
  [[nodiscard]] Busy busy(const Region& region, std::int64_t groups) const;
  [[nodiscard]] Busy block_busy(const Op& block) const;

  const Program& program_;
  const Chip& chip_;
  const Sizes& sizes_;
  const Work& work_;
};

}  // namespace tw::ascend
