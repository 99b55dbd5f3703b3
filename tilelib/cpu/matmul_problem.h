// One matmul, and the steps that all methods of computing it share.
#pragma once

#include "matmul.h"
#include "matmul_kernels.h"

namespace tl::gemm {

/// A rectangle of the result.
struct Block {
  i64 row, rows, column, columns;
};

/// Rows a multiple of 2 KiB apart compete for the same sets of a cache, so a copy is quicker to go through many times.
template <class T>
TL_INLINE bool is_crowded(i64 stride) {
  return stride * sizeof(T) % 2048 == 0;
}

template <class A, class B, class C>
struct Problem {
  using W = Word<B>;
  static constexpr int kPair = kStep<B>;
  static constexpr int kTile = kTileColumns<B>;
  static_assert(kSame<Word<A>, W> && kStep<A> == kPair && kSame<Compute<C>, W>);

  i64 m, n, k;
  Lines<A> a;
  Lines<B> b;
  Matrix<C> c;
  bool adds = false;

  /// Too small to be worth offering to the workers.
  TL_INLINE bool is_small() const { return m * n < (1 << 16) && m * n * k < (1 << 16); }

  /// K in equal slices of at most `most`, a multiple of `unit`.
  TL_INLINE i64 slice_of_k(i64 most, i64 unit) const {
    return k <= most ? k : round_up(divide_up(k, divide_up(k, most)), unit);
  }

  /// For what follows `part` of a block in this slice: its next columns, its next slice, or the next block. Past the
  /// last column there usually lie those of the caller's next tile.
  TL_INLINE Lookahead lookahead(const Block& block, const Block& part, i64 start, i64 slice, i64 steps) const {
    constexpr i64 kLeastColdElements = 1 << 15;
    if (n * k < kLeastColdElements) return {};
    i64 column = part.column + part.columns;
    if (column == block.column + block.columns) {
      start = start + slice < k ? start + slice : 0;
      if (start > 0) column = block.column;
    }
    return {b, column, part.columns, start, min(slice, k - start), steps};
  }

  /// How many columns of b to pack at a time, if a needs no packing. A few are soon ready, and leave the cache to a.
  static TL_INLINE i64 columns_at_once(i64 words) { return words <= 64 ? 256 : words <= 128 ? 128 : 64; }

  /// Room for rows of words. Their pitch is an odd number of cache lines, which spreads them over the cache's sets.
  static TL_INLINE Rows<W> take_rows(Scratch& scratch, i64 rows, i64 words) {
    const i64 pitch = round_up(words, 32) + 16;
    return {scratch.take<W>(rows, pitch), pitch};
  }

  /// The block of c, if kernels that write `tile` columns at a time can sum in it. Otherwise no data.
  TL_INLINE Rows<W> sums_in_place(const Block& block, i64 tile) const {
    if constexpr (kSame<C, W>) {
      if (c.column_stride == 1 && (block.columns & (tile - 1)) == 0) {
        return {c.data + block.row * c.row_stride + block.column, c.row_stride};
      }
    }
    return {};
  }

  /// Part of a as words: a itself if it has that type and `may_share`, or else a copy in `packed`.
  TL_INLINE Rows<const W> words_of_a(i64 row, i64 rows, i64 start, i64 k_size, Rows<W> packed, bool may_share) const {
    if constexpr (kSame<A, W>) {
      if (may_share) return {a.from(row, start).data, a.line_stride};
    }
    pack_lines(a.from(row, start), rows, k_size, packed.data, packed.pitch);
    return {packed.data, packed.pitch};
  }

  TL_INLINE void add_row(W* sums, const W* row, i64 columns) const {
    i64 j = 0;
    for (; c.column_stride == 1 && j + kLanes <= columns; j += kLanes) {
      store(sums + j, load(sums + j, All{}) + load(row + j, All{}), All{});
    }
    for (; j < columns; ++j) sums[j] += row[j * c.column_stride];
  }

  /// Rounds finished sums into c. Rows of sums are read in whole vectors.
  __attribute__((noinline)) void store_sums(Rows<W> sums, Block block) const {
    const i64 stride = c.column_stride;
    for (i64 i = 0; i < block.rows; ++i) {
      const W* const from = sums.from(i, 0).data;
      C* const to = c.data + (block.row + i) * c.row_stride + block.column * stride;
      if constexpr (kSame<C, W>) {
        if (adds) add_row(sums.from(i, 0).data, to, block.columns);
      }
      i64 j = 0;
      for (; stride == 1 && j + kLanes <= block.columns; j += kLanes) store(to + j, load(from + j, All{}), All{});
      for (; j < block.columns; j += kLanes) {
        store_strided(to + j * stride, stride, load(from + j, All{}), Few{min(kLanes, block.columns - j)});
      }
    }
  }
};

}  // namespace tl::gemm
