// Matmul for many rows: a block of b is packed into panels that stay in the L2 cache, and strips of a pass over it.
//
// One worker sums a block over the whole K, in slices of a fixed size. So how the result is cut into blocks changes
// no bit of it, and each worker's scratch memory is bounded.
#pragma once

#include "matmul_problem.h"

namespace tl::gemm {

template <class A, class B, class C>
class Panels {
 public:
  TL_INLINE explicit Panels(const Problem<A, B, C>& problem) : p_(problem) {}

  bool run(Context* context) const {
    constexpr i64 kEnoughUnits = 32;
    constexpr i64 kUnitColumns = 64;
    constexpr i64 kLeastUnitRows = 192;
    if (p_.is_small()) return rectangle(context, 0, p_.m, 0, p_.n);
    // The units form a grid, and a worker merges those it is given. Each split of the rows packs b once more.
    const i64 across = divide_up(p_.n, kUnitColumns);
    // A few columns of units cannot be shared evenly, so their rows are cut sooner.
    const i64 least_rows = across == 1 || across == 3 ? 48 : kLeastUnitRows;
    const i64 down = max(1, min(divide_up(kEnoughUnits, across), p_.m / least_rows));
    const i64 rows = round_up(divide_up(p_.m, down), kTileRows);
    const Work work{divide_up(p_.m, rows) * across, rows * min(p_.n, kUnitColumns) * p_.k, 1};
    return parallel_for(context, work, [&](Context* worker, i64 begin, i64 end) {
      while (begin < end) {
        const i64 top = begin / across * rows;
        const i64 left = begin % across;
        const i64 wide = min(across - left, end - begin);
        const i64 high = wide == across ? (end - begin) / across : 1;
        const i64 right = min(p_.n, (left + wide) * kUnitColumns);
        if (!rectangle(worker, top, min(p_.m, top + high * rows), left * kUnitColumns, right)) return false;
        begin += high * wide;
      }
      return true;
    });
  }

 private:
  using P = Problem<A, B, C>;
  using W = typename P::W;

  // A packed block of b is half of Zen's L2 cache.
  static constexpr i64 kSliceK = 256 * P::kPair;
  static constexpr i64 kBlockColumns = 1024 / sizeof(W);
  static constexpr i64 kBlockRows = 171 * kTileRows;
  /// A transposed a that needs packing is packed several strips at a time, so that whole vectors and cache lines of it
  /// are used.
  static constexpr i64 kTransposedRows = 8 * kTileRows;

  /// Processors with AVX-512 have enough ways in their caches for a crowded strip.
  static TL_INLINE bool reads_in_place(i64 stride) { return kSame<A, W> && (kLanes == 16 || !is_crowded<A>(stride)); }

  __attribute__((noinline)) bool rectangle(Context* context, i64 top, i64 bottom, i64 left, i64 right) const {
    for (i64 row = top; row < bottom; row += kBlockRows) {
      for (i64 column = left; column < right; column += kBlockColumns) {
        if (!multiply(context, {row, min(kBlockRows, bottom - row), column, min(kBlockColumns, right - column)}))
          return false;
      }
    }
    return true;
  }

  TL_INLINE bool multiply(Context* context, const Block& block) const {
    Scratch scratch(context);
    const i64 tiles = divide_up(block.columns, P::kTile);
    const i64 slice_words = divide_up(min(p_.k, kSliceK), P::kPair);
    const bool one_slice = p_.k <= kSliceK;
    // Adding slice after slice to c would round otherwise than a block that cannot be summed in place.
    const bool may_use_c = one_slice || (!p_.adds && !is_crowded<C>(p_.c.row_stride));
    Rows<W> sums = may_use_c ? p_.sums_in_place(block, P::kTile) : Rows<W>{};
    const bool in_place = sums.data != nullptr;
    // With one slice, each strip is finished before the next begins.
    const bool reuses_sums = !in_place && one_slice;
    if (!in_place) sums = P::take_rows(scratch, reuses_sums ? kTileRows : block.rows, tiles * P::kTile);
    if (sums.data == nullptr) return false;
    const bool shares_a = p_.a.k_stride == 1 && reads_in_place(p_.a.line_stride);
    const bool shares_transposed = p_.a.is_transposed() && reads_in_place(p_.a.k_stride);
    const i64 band = p_.a.is_transposed() && !shares_transposed ? kTransposedRows : kTileRows;
    const Rows<W> packed_a = P::take_rows(scratch, band, slice_words);
    if (packed_a.data == nullptr) return false;
    const i64 width = min(shares_a ? P::columns_at_once(slice_words) : kBlockColumns, tiles * P::kTile);
    const Rows<W> panels = P::take_rows(scratch, width / P::kTile, slice_words * P::kTile);
    if (panels.data == nullptr) return false;

    const auto multiply_slice = [&](const Block& part, i64 start) TL_LAMBDA {
      const i64 k_size = min(kSliceK, p_.k - start);
      const i64 words = divide_up(k_size, P::kPair);
      const i64 count = divide_up(part.columns, P::kTile);
      pack_panels<P::kTile>(p_.b.from(part.column, start), part.columns, k_size, panels.data, panels.pitch);
      Lookahead lookahead = p_.lookahead(block, part, start, kSliceK, (block.rows / kTileRows - 1) * count * words);
      Rows<const W> a{};
      for (i64 done = 0, rows = 0, ready = 0; done < block.rows; done += rows, ready -= rows, a = a.from(rows, 0)) {
        const i64 row = block.row + done;
        if (ready == 0) {
          ready = band == kTileRows ? next_rows(block.rows - done, band) : min(block.rows - done, band);
          a = p_.words_of_a(row, ready, start, k_size, packed_a, shares_a || shares_transposed);
        }
        rows = next_rows(ready, kTileRows);
        if (!shares_a) prefetch_strip(row + rows, start, k_size);
        const Rows<W> strip_sums = sums.from(reuses_sums ? 0 : done, part.column - block.column);
        outer_products<P::kPair>(
            rows, part.columns,
            Strip<W>{a, panels.data, P::kTile, panels.pitch, 8 * P::kTile, words, count, strip_sums,
                     start > 0 || (in_place && p_.adds), &lookahead, shares_transposed ? p_.a.k_stride : 1});
        if (!in_place && start + k_size == p_.k) p_.store_sums(strip_sums, {row, rows, part.column, part.columns});
      }
    };
    for (i64 start = 0; start < max(p_.k, 1); start += kSliceK) {
      if (is_interrupted(context)) return false;
      for (i64 left = 0; left < block.columns; left += width) {
        multiply_slice({block.row, block.rows, block.column + left, min(width, block.columns - left)}, start);
      }
    }
    return true;
  }

  /// The first tile of a strip would otherwise wait for each line of a in turn.
  TL_INLINE void prefetch_strip(i64 top, i64 start, i64 k_size) const {
    constexpr i64 kLineElements = kCacheLine / sizeof(A);
    for (i64 row = top; p_.a.k_stride == 1 && row < min(top + kTileRows, p_.m); ++row) {
      for (i64 k = 0; k < k_size; k += kLineElements) prefetch_element(p_.a.from(row, start).data, k);
    }
  }

  const P& p_;
};

}  // namespace tl::gemm
