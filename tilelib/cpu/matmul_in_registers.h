// Matmul for a few rows, by a right operand that the kernel computes a vector at a time and never stores.
//
// K comes in groups. `left(row, group, position, lanes)` and `right(column, group, position, lanes)` give vectors of
// the operands, `length(group)` is a multiple of kMultiple, and `fetch(column, group)` prefetches.
#pragma once

#include "loops.h"
#include "matmul_kernels.h"

namespace tl {
namespace detail {

template <int kRows, int kColumns, int kMultiple>
TL_INLINE void dot_tiles(i64 rows, i64 columns, i64 groups, const auto& length, const auto& left, const auto& right,
                         const auto& fetch, const auto& finish) {
  for (i64 first = 0; first < columns; first += kColumns) {
    for (i64 top = 0; top < rows; top += kRows) {
      // Past an edge, the last line is computed again, and its sums dropped.
      const auto row = [&](int i) TL_LAMBDA { return min(top + i, rows - 1); };
      const auto column = [&](int j) TL_LAMBDA { return min(first + j, columns - 1); };
      Vec<f32> sums[kRows][4] = {};
      for (i64 group = 0; group < groups; ++group) {
#pragma GCC unroll 4
        for (int j = 0; j < kColumns; ++j) fetch(column(j) + kColumns, group);
        for_lanes<1, kMultiple>(length(group), [&](i64 position, auto lanes) TL_LAMBDA {
          Vec<f32> factors[kRows];
#pragma GCC unroll 4
          for (int i = 0; i < kRows; ++i) factors[i] = keep(left(row(i), group, position, lanes), lanes, Vec<f32>{});
#pragma GCC unroll 4
          for (int j = 0; j < kColumns; ++j) {
            const Vec<f32> weights = keep(right(column(j), group, position, lanes), lanes, Vec<f32>{});
#pragma GCC unroll 4
            for (int i = 0; i < kRows; ++i) sums[i][j] = fma(factors[i], weights, sums[i][j]);
          }
        });
      }
      f32 totals[kRows][4];
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) write(totals[i], gemm::sum_lanes(sums[i]));
      const i64 width = min(kColumns, columns - first);
      for (int i = 0; i < min(kRows, rows - top); ++i) {
#pragma GCC unroll 1
        for (int j = 0; j < width; ++j) finish(top + i, first + j, splat<f32>(totals[i][j]));
      }
    }
  }
}

}  // namespace detail

/// `finish(row, column, sum)` takes each result. A row's sums have the same bits whatever the other rows are.
template <int kFewestRows, int kMostRows, int kMultiple, int kMostColumns>
TL_INLINE void multiply_in_registers(i64 rows, i64 columns, i64 groups, const auto&... steps) {
  constexpr int kRows = kMostRows < 4 ? kMostRows : 4;
  constexpr int kColumns = gemm::kRegisters == 32 ? kMostColumns : 2;
  if constexpr (kFewestRows <= 1) {
    if (rows <= 1) return detail::dot_tiles<1, kMostColumns, kMultiple>(rows, columns, groups, steps...);
  }
  if constexpr (kRows > 1) detail::dot_tiles<kRows, kColumns, kMultiple>(rows, columns, groups, steps...);
}

}  // namespace tl
