// The dot-product kernel of a few rows, on instructions that multiply pairs of bf16. Neither operand is packed.
//
// Those instructions flush subnormals, and checking b for them would cost as much as the product. So a is checked,
// which bounds what can be lost, and a sum too small to hide that is computed again without them.
#pragma once

#include "matmul_dot_packing.h"
#include "matmul_dot_units.h"
#include "matmul_kernels.h"

namespace tl::gemm {

/// As read_groups, for `count` elements, fewer than a register holds. The rest are zero.
template <class T>
__attribute__((noinline)) Vec<i32> some_pairs(const T* p, i64 count) {
  const Vec<f32> second = count > kLanes ? some_words_along(p + kLanes, 1, count - kLanes) : Vec<f32>{};
  return pair_up(some_words_along(p, 1, count), second);
}

/// From here up, flushing changes a sum over this row by less than a quarter of its last place. It is NaN if the row
/// has a subnormal, whose products could be anything.
__attribute__((noinline)) inline f32 least_safe_sum(const bf16* row, i64 k_size) {
  using Keys = Lanes<u16, 2 * kLanes>;
  Keys least = ~Keys{};
  Keys most{};
  for (i64 k = 0; k < k_size; k += 2 * kLanes) {
    // The shift drops the sign, and the subtraction turns a zero into the greatest key.
    const Keys keys = as<Keys>(k + 2 * kLanes <= k_size ? read_groups(row + k) : some_pairs(row + k, k_size - k)) << 1;
    most = keys > most ? keys : most;
    least = keys - 1 < least ? keys - 1 : least;
  }
  const i32 largest = fold_halves<Max>(as<Vec<i32>>(most));
  if (largest == 0) return 0;
  if (fold_halves<Min>(as<Vec<i32>>(least)) < 0xff) return kNaN;
  // Each element loses less than 2^-126 of b times a, and as much of the sum.
  return as<f32>(static_cast<i32>(max(largest << 15, as<i32>(1.0F)))) * 0x1p-99F * static_cast<f32>(k_size);
}

/// Writes lines as bf16, `pitch` apart and with zeros up to a whole register, and prefetches as many after them.
template <class T>
__attribute__((noinline)) void widen_lines(const T* from, i64 stride, i64 lines, i64 k_size, bf16* to, i64 pitch) {
  for (i64 line = 0; line < lines; ++line, from += stride, to += pitch) {
    i64 k = 0;
#pragma GCC unroll 2
    for (; k + 2 * kLanes <= k_size; k += 2 * kLanes) {
      prefetch_element(from, lines * stride + k);
      write(to + k, read_groups(from + k));
    }
    if (k < k_size) write(to + k, some_pairs(from + k, k_size - k));
  }
}

/// The left operand of `Dots`.
struct PairedRows {
  Rows<const bf16> rows;
  const f32* least_safe;

  TL_INLINE PairedRows from(i64 row, i64 /*column*/) const { return {rows.from(row, 0), least_safe + row}; }
};

template <class Dot, int kRows, class T>
TL_INLINE void sum_pairs(Rows<const bf16> a, const T* const (&lines)[kDotColumns], i64 k_size, i64 ahead,
                         i64 ahead_step, Lanes<f32, kDotColumns>* totals) {
  constexpr i64 kSpan = 2 * kLanes;
  const i64 whole = k_size & -kSpan;
  Vec<f32> sum[kRows][kDotColumns] = {};
  const auto step = [&](const auto& pairs_of_a, const auto& pairs_of_b) TL_LAMBDA {
    Vec<i32> rows[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) rows[i] = pairs_of_a(i);
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) {
      const Vec<i32> pairs = pairs_of_b(j);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) sum[i][j] = Dot::add_products(rows[i], pairs, sum[i][j]);
    }
  };
  if (whole < k_size) {
    // The ragged end goes first, while no sums are in the way of a call.
    Vec<i32> ends[kRows + kDotColumns];
    for (int i = 0; i < kRows; ++i) ends[i] = some_pairs(a.from(i, whole).data, k_size - whole);
    for (int j = 0; j < kDotColumns; ++j) ends[kRows + j] = some_pairs(lines[j] + whole, k_size - whole);
    step([&](int i) TL_LAMBDA { return ends[i]; }, [&](int j) TL_LAMBDA { return ends[kRows + j]; });
  }
  for (i64 k = 0; k < whole; k += kSpan, ahead += 2 * ahead_step) {
    step([&](int i) TL_LAMBDA { return read_groups(a.from(i, k).data); },
         [&](int j) TL_LAMBDA {
           __builtin_prefetch(lines[j] + ahead);
           return read_groups(lines[j] + k);
         });
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) totals[i] = sum_lanes(sum[i]);
}

template <class T>
__attribute__((noinline)) Lanes<f32, kDotColumns> sum_widened(const bf16* row, const T* const (&lines)[kDotColumns],
                                                              i64 k_size) {
  Lanes<f32, kDotColumns> totals{};
  sum_pairs<WidenedBf16Dot, 1>({row, 0}, lines, k_size, 0, 0, &totals);
  return totals;
}

template <class Dot, int kRows, class T>
__attribute__((noinline)) void paired_dot_products(const Dots<T, PairedRows>& given) {
  const Dots<T, PairedRows> dots = given;
  for (i64 tile = dots.first_tile; tile < dots.end_tile; ++tile) {
    const T* lines[kDotColumns];
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) lines[j] = dots.line(tile, j);
    Lanes<f32, kDotColumns> totals[kRows];
    sum_pairs<Dot, kRows>(dots.a.rows, lines, dots.k_size, dots.b_ahead, dots.b_ahead_step, totals);
#pragma GCC unroll 1
    for (int i = 0; i < kRows; ++i) {
      const auto is_safe = (totals[i] >= dots.a.least_safe[i]) | (totals[i] <= -dots.a.least_safe[i]);
      const auto halves = as<Lanes<i64, 2>>(is_safe);
      if ((halves[0] & halves[1]) != -1)
        totals[i] = is_safe ? totals[i] : sum_widened(dots.a.rows.from(i, 0).data, lines, dots.k_size);
#pragma GCC unroll 4
      for (int j = 0; j < kDotColumns; ++j) dots.finish(i, tile, j, totals[i][j]);
    }
  }
}

template <class Dot, int kRows = kDotRows, class T>
TL_INLINE void paired_dot_products(i64 rows, const Dots<T, PairedRows>& dots) {
  if (rows == kRows) return paired_dot_products<Dot, kRows>(dots);
  if constexpr (kRows > (kSame<T, f8e4m3> ? 1 : 2)) paired_dot_products<Dot, kRows - 1>(rows, dots);
}

}  // namespace tl::gemm
