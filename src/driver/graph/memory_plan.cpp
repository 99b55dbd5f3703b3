#include "driver/graph/memory_plan.h"

#include <algorithm>
#include <limits>

#include "support/error.h"

namespace tw {

std::int64_t MemoryPlan::take(std::int64_t bytes) {
  constexpr std::int64_t kAlignment = 256;
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max() / 4;
  if (bytes > kLargest - peak_) throw Error(ErrorKind::Memory, "the tensors between kernels are too large");
  bytes = std::max((bytes + kAlignment - 1) & -kAlignment, kAlignment);
  std::int64_t begin = 0;
  auto next = taken_.begin();
  for (; next != taken_.end() && next->begin - begin < bytes; ++next) begin = next->end;
  taken_.insert(next, {begin, begin + bytes});
  peak_ = std::max(peak_, begin + bytes);
  return begin;
}

void MemoryPlan::release(std::int64_t offset) {
  taken_.erase(std::ranges::lower_bound(taken_, offset, {}, &Range::begin));
}

}  // namespace tw
