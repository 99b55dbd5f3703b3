// Fetches the operands that matmul will need next, while it multiplies the present ones.
#pragma once

#include "matmul_operands.h"

namespace tl::gemm {

/// Fetches the block of b that will be packed next. Weights come from memory, and packing would wait for them.
/// The requests are spread evenly over a kernel's steps, since a burst of them holds up the kernel's own loads.
class Lookahead {
 public:
  /// Fetches nothing.
  Lookahead() = default;

  /// The block may lie outside its tensor.
  template <class T>
  TL_INLINE Lookahead(Lines<T> b, i64 line, i64 lines, i64 start, i64 k_size, i64 steps) {
    const bool is_along = b.k_stride == 1;
    if (!is_along && b.line_stride != 1) return;
    next_ = reinterpret_cast<u64>(b.data) + (line * b.line_stride + start * b.k_stride) * sizeof(T);
    const i64 stride = (is_along ? b.line_stride : b.k_stride) * sizeof(T);
    const i64 skew = stride % kCacheLine == 0 ? next_ % kCacheLine : kCacheLine - 1;
    run_ = left_in_run_ = divide_up((is_along ? k_size : lines) * sizeof(T) + skew, kCacheLine);
    gap_ = stride - run_ * kCacheLine;
    runs_ = is_along ? lines : k_size;
    wait_ = interval_ = max(steps / max(runs_ * run_, 1), 1);
  }

  TL_INLINE void step() {
    if (--wait_ != 0) return;
    __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
    next_ += kCacheLine;
    wait_ = interval_;
    if (--left_in_run_ != 0) return;
    next_ += gap_;
    left_in_run_ = run_;
    if (--runs_ <= 0) wait_ = 0;
  }

 private:
  i64 wait_ = 0;  ///< Steps until the next request. From 0, there is none.
  i64 interval_ = 0;
  u64 next_ = 0;
  i64 run_ = 0;  ///< Cache lines that lie together.
  i64 left_in_run_ = 0;
  i64 gap_ = 0;  ///< In bytes, between runs.
  i64 runs_ = 0;
};

/// For a tile that will be added to after `words` steps.
template <int kRows, int kColumns, class W>
TL_INLINE void prefetch_sums(const W* sums, i64 pitch, i64 words) {
  constexpr i64 kWordsToHideMemory = 64;
  if (words < kWordsToHideMemory) return;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) prefetch_run<kColumns>(sums, i * pitch);
}

/// For each step along K of a strip of rows, a line of the strip below, whose rows take turns. `a` is at that step.
template <int kRows, class W>
TL_INLINE void prefetch_next_strip(const W* a, i64 pitch, i64 word) {
  static_assert(kRows <= 8);
  prefetch_element(a, (kRows + (word & 7)) * pitch);
}

}  // namespace tl::gemm
