// Sorting on the scalar unit, for the elements that FP32 keys cannot tell apart.
#pragma once

#include "scalars.h"

namespace tl::npu {

/// Ordered as the values are. The two zeros are equal, and NaN is the largest.
template <class T>
TL_DEVICE i64 sort_key(T value) {
  if constexpr (kIsReal<T>) {
    const f64 wide = to_f64(exactly(value));
    return is_nan(wide) ? INT64_MAX : rank_of(wide);
  } else if constexpr (std::is_same_v<T, std::uint64_t>) {
    return static_cast<i64>(value ^ kDoubleSign);
  } else {
    return value;
  }
}

struct Ranked {
  i64 key = INT64_MIN;
  std::int32_t position = -1;
};

TL_DEVICE bool operator<(Ranked a, Ranked b) { return a.key < b.key || (a.key == b.key && a.position < b.position); }

/// Keeps the `wanted` least elements that come after `last`, in a heap over two one-row tiles. A row of any length is
/// sorted by as many such passes as it takes.
template <class Keys, class Positions>
class Selection {
 public:
  AICORE Selection(Keys& keys, Positions& positions, i64 wanted, Ranked last)
      : keys_(keys), positions_(positions), wanted_(wanted), last_(last) {}

  AICORE void offer(i64 key, i64 position) {
    const Ranked element{key, static_cast<std::int32_t>(position)};
    if (!(last_ < element)) return;
    if (size_ == wanted_) {
      if (element < at(0)) sink(element, size_);
      return;
    }
    i64 slot = size_++;
    for (; slot > 0 && at((slot - 1) / 2) < element; slot = (slot - 1) / 2) put(slot, at((slot - 1) / 2));
    put(slot, element);
  }

  /// Leaves the positions in order, and returns the last element.
  AICORE Ranked finish() {
    for (i64 end = size_ - 1; end > 0; --end) {
      const Ranked moved = at(end);
      put(end, at(0));
      sink(moved, end);
    }
    return at(size_ - 1);
  }

 private:
  AICORE Ranked at(i64 slot) { return {keys_.GetValue(slot), positions_.GetValue(slot)}; }
  AICORE void put(i64 slot, Ranked element) {
    keys_.SetValue(slot, element.key);
    positions_.SetValue(slot, element.position);
  }

  /// Replaces the greatest.
  AICORE void sink(Ranked element, i64 size) {
    i64 slot = 0;
    for (i64 child = 1; child < size; slot = child, child = 2 * slot + 1) {
      if (child + 1 < size && at(child) < at(child + 1)) ++child;
      if (!(element < at(child))) break;
      put(slot, at(child));
    }
    put(slot, element);
  }

  Keys& keys_;
  Positions& positions_;
  i64 wanted_;
  Ranked last_;
  i64 size_ = 0;
};

}  // namespace tl::npu
