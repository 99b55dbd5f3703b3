// The cost model. Times are in cycles.
#pragma once

#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "simulator/execute.h"

namespace tl::sim {

struct Cost {
  double busy;     ///< Until the pipe can start its next instruction.
  double latency;  ///< From then until the result is ready.
};

/// With the data of a transfer in L2.
Cost cost_of(const npu::Family& family, const Instruction& instruction, npu::Pipe pipe);

/// The L2 cache, which starts empty and drops its oldest lines first, and the HBM behind it, which all cores share.
class MemorySystem {
 public:
  MemorySystem(const npu::Chip& chip, std::span<const Region> regions);

  /// When HBM has moved the lines of a transfer that L2 lacks.
  double serve(const Runs& runs, double start);
  [[nodiscard]] std::int64_t hbm_bytes() const { return filled_ * kLineBytes; }

 private:
  static constexpr std::int64_t kLineBytes = 512;
  static constexpr double kSlotCycles = 256;

  struct CacheLines {
    std::uintptr_t first, count;
    std::unique_ptr<std::int64_t, decltype(&std::free)> filled_at;  ///< Zero for one that was never in the cache.
  };

  std::vector<CacheLines> lines_;
  std::int64_t capacity_;
  std::int64_t filled_ = 0;
  double bytes_in_slot_;
  std::vector<double> used_;  ///< The bytes that HBM moves in each slot of time.
};

}  // namespace tl::sim
