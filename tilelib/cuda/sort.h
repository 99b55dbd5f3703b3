// The positions of a line's elements in stable order, found by one CTA. NaN is the largest.
#pragma once

#include "cuda/cta_groups.h"

namespace tl {

template <class T>
struct SortedLine {
  const T* keys;
  i64 key_stride;
  bool descending;

  [[nodiscard]] TL_INLINE Wide<T> key(i64 position) const { return widen(keys[position * key_stride]); }
  [[nodiscard]] TL_INLINE bool precedes(Wide<T> a, i64 a_position, Wide<T> b, i64 b_position) const {
    const bool less = a < b || (is_nan(b) && !is_nan(a));
    const bool greater = b < a || (is_nan(a) && !is_nan(b));
    return less || greater ? less != descending : a_position < b_position;
  }
};

/// Each element counts those before it, and gives up once there are too many for it to be kept.
template <class T>
TL_INLINE void sort_by_counting(const SortedLine<T>& line, i64 length, i64 count, i32* out, i64 out_stride) {
  for (i64 own = gpu::thread_index(); own < length; own += gpu::kThreads) {
    const Wide<T> key = line.key(own);
    i64 rank = 0;
    // From both ends, so that a line that is already in either order gives up soon.
    for (i64 step = 0; step < length && rank < count; ++step) {
      const i64 other = step % 2 == 0 ? step / 2 : length - 1 - step / 2;
      rank += line.precedes(line.key(other), other, key, own) ? 1 : 0;
    }
    if (rank < count) out[rank * out_stride] = static_cast<i32>(own);
  }
}

/// A bitonic network whose comparisons all point one way, so that those past the end can be left out.
template <class T>
TL_INLINE void sort_by_network(const SortedLine<T>& line, i64 length, i32* out, i64 out_stride) {
  for (i64 at = gpu::thread_index(); at < length; at += gpu::kThreads) out[at * out_stride] = static_cast<i32>(at);
  for (i64 run = 1; run < length; run *= 2) {
    for (i64 gap = run; gap > 0; gap /= 2) {
      gpu::sync_threads();
      for (i64 low = gpu::thread_index(); low < length; low += gpu::kThreads) {
        const i64 high = low ^ (gap == run ? 2 * run - 1 : gap);
        if (high <= low || high >= length) continue;
        const i32 a = out[low * out_stride];
        const i32 b = out[high * out_stride];
        if (!line.precedes(line.key(b), b, line.key(a), a)) continue;
        out[low * out_stride] = b;
        out[high * out_stride] = a;
      }
    }
  }
}

template <class T>
TL_INLINE void sort_line(const SortedLine<T>& line, i64 length, i64 count, i32* out, i64 out_stride) {
  if (count >= length && length > gpu::kThreads) {
    sort_by_network(line, length, out, out_stride);
  } else {
    sort_by_counting(line, length, count, out, out_stride);
  }
}

}  // namespace tl
