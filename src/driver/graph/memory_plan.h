#pragma once

#include <cstdint>
#include <vector>

namespace tw {

/// Gives temporaries their offsets in one buffer. Each takes the lowest gap that fits, which is likely to be cached.
class MemoryPlan {
 public:
  std::int64_t take(std::int64_t bytes);
  void release(std::int64_t offset);
  /// The buffer's size.
  [[nodiscard]] std::int64_t peak() const { return peak_; }

 private:
  struct Range {
    std::int64_t begin;
    std::int64_t end;
  };

  std::vector<Range> taken_;  ///< In order, and none is empty.
  std::int64_t peak_ = 0;
};

}  // namespace tw
