// Matmul for a few rows, whose time goes on reading b: that is read once, in the order of memory, and never packed.
#pragma once

#include "matmul_dot_streams.h"
#include "matmul_dot_trial.h"
#include "matmul_problem.h"

namespace tl::gemm {

/// Up to here, packing b would cost more than it saves.
constexpr i64 kFewRows = 12;

template <class A, class B, class C>
class Streams {
 public:
  TL_INLINE explicit Streams(const Problem<A, B, C>& problem)
      : p_(problem), by_columns_(problem.b.k_stride == 1 && problem.k >= kSpan * problem.m), pairs_(takes_pairs()) {}

  /// How many of the first columns this method can do.
  TL_INLINE i64 columns() const {
    // Packing costs twice as much when it has to wait for memory.
    // But streaming decodes b again for every few rows, and 8-bit floats take several instructions.
    const bool waits = p_.n * p_.k > kCachedElements && !(kFloat<B> && sizeof(B) == 1 && !kSame<B, real_i8>);
    const i64 most_rows = kSame<B, hf8> ? kDotRows : (waits ? 2 : 1) * kFewRows;
    if (pairs_) return p_.n;
    if (p_.m > most_rows || p_.k == 0) return 0;
    return by_columns_ ? p_.n : p_.b.line_stride == 1 ? p_.n & -P::kTile : 0;
  }

  bool run(Context* context) const {
    const i64 n = columns();
    if (p_.is_small()) return finish_columns(context, 0, n);
    // Workers need long runs of memory. If there are too few of those across b, they take slabs of K, whose
    // sums are added afterwards. The slabs depend on the shapes alone.
    constexpr i64 kEnoughUnits = 32;
    const i64 unit = by_columns_ ? 4 * kDotColumns : kPage / sizeof(B);
    const i64 across = divide_up(n, unit);
    // Deep enough that its sums are small beside its part of b.
    const i64 least_slab = by_columns_ ? kSliceK : 32 * max(p_.m, 4);
    const i64 slabs = min(kEnoughUnits / across, p_.k / least_slab);
    const i64 unit_work = max(p_.m, 4) * min(n, unit) * p_.k;
    if (slabs > 1 && n * p_.k > kCachedElements) {
      return by_slabs(context, unit, round_up(divide_up(p_.k, slabs), 2 * kSpan), unit_work / slabs);
    }
    return parallel_for(context, {across, unit_work, 1}, [&](Context* worker, i64 begin, i64 end) {
      return finish_columns(worker, begin * unit, min(n, end * unit));
    });
  }

 private:
  using P = Problem<A, B, C>;
  using W = typename P::W;
  using PairDot = Choose<kSame<A, bf16>, typename InstructionOf<DotUnit<A, B>>::Type, void>;

  static constexpr i64 kSpan = kWords<B> * kStep<B>;
  static constexpr i64 kSliceK = 4096;
  static constexpr i64 kPage = 4096;
  /// Roughly what an L2 cache holds.
  static constexpr i64 kCachedElements = 1 << 18;
  /// Within one stream, the best distance to prefetch at on Zen, for weights of 2048 by 6144.
  static constexpr i64 kJustAhead = 256 / sizeof(B);
  /// The same over all streams of columns together.
  static constexpr i64 kColumnsAhead = (kLikesManyStreams ? 16 : 4) * kJustAhead;
  /// Lines of b up to this many bytes are prefetched whole.
  static constexpr i64 kShortLine = 1024;

  /// With more, a no longer stays in the L2 cache beside b.
  static constexpr i64 kMostPairedRows = 64;

  /// One row of bf16 or int8 waits for memory either way.
  TL_INLINE bool takes_pairs() const {
    if constexpr (kSame<PairDot, void>) {
      return false;
    } else {
      return by_columns_ && p_.a.k_stride == 1 && (p_.m > 1 || kSame<B, f8e4m3>) && p_.m <= kMostPairedRows &&
             is_trusted<DotUnit<A, B>>();
    }
  }

  /// Streaming rows goes over the sums again and again, so they should fit the L1 cache.
  TL_INLINE i64 block_columns() const { return !by_columns_ && p_.m <= 2 ? 8192 / p_.m : 1024; }

  __attribute__((noinline)) bool finish_columns(Context* context, i64 left, i64 right) const {
    for (i64 column = left; column < right; column += block_columns()) {
      Scratch scratch(context);
      const Block block{0, p_.m, column, min(block_columns(), right - column)};
      Rows<W> sums = by_columns_ || !is_crowded<C>(p_.c.row_stride) ? p_.sums_in_place(block, 1) : Rows<W>{};
      const bool in_place = sums.data != nullptr;
      if (!in_place) sums = P::take_rows(scratch, p_.m, block.columns);
      if (sums.data == nullptr || !sum(context, column, block.columns, 0, p_.k, sums, in_place && p_.adds))
        return false;
      if (!in_place) p_.store_sums(sums, block);
    }
    return true;
  }

  bool by_slabs(Context* context, i64 unit, i64 slab_k, i64 unit_work) const {
    const i64 n = columns();
    const i64 across = divide_up(n, unit);
    const i64 slabs = divide_up(p_.k, slab_k);
    Scratch scratch(context);
    const Rows<W> parts = P::take_rows(scratch, slabs * p_.m, n);
    if (parts.data == nullptr) return false;
    const auto sum_units = [&](Context* worker, i64 begin, i64 end) {
      for (i64 count = 0; begin < end; begin += count) {
        const i64 slab = begin / across;
        const i64 column = begin % across * unit;
        count = min(min(across - begin % across, end - begin), divide_up(block_columns(), unit));
        const i64 start = slab * slab_k;
        const Rows<W> sums = parts.from(slab * p_.m, column);
        const i64 stop = min(p_.k, start + slab_k);
        if (!sum(worker, column, min(count * unit, n - column), start, stop, sums, false)) return false;
      }
      return true;
    };
    const auto add_slabs = [&](Context* /*worker*/, i64 begin, i64 end) {
      for (i64 row = begin; row < end; ++row) {
        W* const total = parts.from(row, 0).data;
        for (i64 slab = 1; slab < slabs; ++slab) {
          const W* const part = parts.from(slab * p_.m + row, 0).data;
          for (i64 j = 0; j < n; j += kWords<B>) write(total + j, words_along(total + j) + words_along(part + j));
        }
        p_.store_sums(parts.from(row, 0), {row, 1, 0, n});
      }
      return true;
    };
    return parallel_for(context, {slabs * across, unit_work, 1}, sum_units) &&
           parallel_for(context, {p_.m, 4 * slabs * n, 1}, add_slabs);
  }

  /// Writes, or `adds`, to `sums` the products over K from `first` up to `last`.
  __attribute__((noinline)) bool sum(Context* context, i64 column, i64 columns, i64 first, i64 last, Rows<W> sums,
                                     bool adds) const {
    if constexpr (!kSame<PairDot, void>) {
      if (pairs_) return sum_by_pairs(context, column, columns, first, last, sums, adds);
    }
    Scratch scratch(context);
    // Slices break the streams of b into short runs. One pass does little enough work to read a from the L2 cache.
    const i64 slice = by_columns_ && p_.m <= kDotRows ? 4 * kSliceK : kSliceK;
    const Rows<W> packed = P::take_rows(scratch, p_.m, divide_up(min(last - first, slice), P::kPair));
    if (packed.data == nullptr) return false;
    for (i64 start = first; start < last; start += slice) {
      if (is_interrupted(context)) return false;
      const i64 k_size = min(slice, last - start);
      const bool separates = kSeparatesOdd<B> && by_columns_ && p_.m == 1;
      const bool needs_copy =
          separates || (by_columns_ && k_size % kSpan != 0) || (p_.m > 1 && is_crowded<A>(p_.a.line_stride));
      const Rows<const W> a = p_.words_of_a(0, p_.m, start, k_size, packed, !needs_copy && p_.a.k_stride == 1);
      if constexpr (kSeparatesOdd<B>) {
        if (separates) separate_odd_words(packed.data, k_size);
      }
      const B* const b = p_.b.from(column, start).data;
      by_columns_ ? stream_columns(a, b, p_.b.line_stride, columns, k_size, sums, adds || start > first)
                  : stream_rows(a, b, columns, k_size, sums, adds || start > first);
    }
    return true;
  }

  TL_INLINE bool sum_by_pairs(Context* context, i64 column, i64 columns, i64 first, i64 last, Rows<W> sums,
                              bool adds) const {
    for (i64 start = first; start < last; start += 2 * kSliceK) {
      if (is_interrupted(context)) return false;
      const i64 k_size = min(2 * kSliceK, last - start);
      const Rows<const A> a{p_.a.from(0, start).data, p_.a.line_stride};
      f32 least_safe[kMostPairedRows];
      for (i64 row = 0; row < p_.m; ++row) least_safe[row] = least_safe_sum(a.from(row, 0).data, k_size);
      const PairedRows left{a, least_safe};
      const B* const b = p_.b.from(column, start).data;
      if (kSame<B, bf16> || p_.m <= kDotRows) {
        stream_columns(left, b, p_.b.line_stride, columns, k_size, sums, adds || start > first);
        continue;
      }
      // Several passes read each line, so it is widened once, into the L1 cache.
      Scratch scratch(context);
      const i64 pitch = round_up(k_size, 4 * kLanes) + 2 * kLanes;
      bf16* const widened = scratch.take<bf16>(kDotColumns, pitch);
      if (widened == nullptr) return false;
      for (i64 done = 0; done < columns; done += kDotColumns) {
        const i64 lines = min(kDotColumns, columns - done);
        widen_lines(b + done * p_.b.line_stride, p_.b.line_stride, lines, k_size, widened, pitch);
        stream_columns(left, widened, pitch, lines, k_size, sums.from(0, done), adds || start > first);
      }
    }
    return true;
  }

  /// Takes a group of tiles through all the rows of a. Each pass prefetches its share of a later group.
  template <class Left, class T>
  TL_INLINE void stream_columns(Left a, const T* b, i64 stride, i64 columns, i64 k_size, Rows<W> sums,
                                bool adds) const {
    const i64 passes = divide_up(p_.m, kDotRows);
    const i64 streams = p_.m == 1 && !pairs_ ? kLoneRowColumns : kDotColumns;
    const i64 tiles = divide_up(columns, streams);
    // Enough short lines to cover the latency of memory.
    const i64 lead = 1 << max(0, __builtin_clzll(k_size * sizeof(B)) - __builtin_clzll(kShortLine));
    const i64 ahead = passes == 1 && k_size * sizeof(B) > kShortLine ? kColumnsAhead / streams : lead * stride;
    const i64 group = passes == 1 ? tiles : lead;
    const i64 step = static_cast<u32>(kSpan + passes - 1) / static_cast<u32>(passes);
    for (i64 tile = 0; tile < tiles; tile += group) {
      Dots<T, Left> dots{a, b, stride, ahead, step, columns, tiles, tile, min(tile + group, tiles), k_size, sums, adds};
      for (i64 left = p_.m, rows = 0; left > 0; left -= rows) {
        rows = next_rows(left, kDotRows);
        if constexpr (kSame<Left, PairedRows>) {
          paired_dot_products<PairDot>(rows, dots);
        } else {
          dot_products(rows, dots);
        }
        dots.a = dots.a.from(rows, 0);
        dots.sums = dots.sums.from(rows, 0);
        dots.b_ahead += k_size / kSpan * step;
      }
    }
  }

  /// Reads a few rows of b side by side: few enough for the prefetcher, and for the ways of the L1 cache.
  TL_INLINE void stream_rows(Rows<const W> a, const B* b, i64 columns, i64 k_size, Rows<W> sums, bool adds) const {
    const bool short_rows = p_.n * sizeof(B) <= kShortLine;
    // Short rows that lie far apart are too much for the hardware's prefetcher, and crowd a few sets of the cache.
    const bool spread = short_rows && p_.b.k_stride * sizeof(B) > kShortLine;
    const i64 at_once = short_rows && !spread ? 32 : p_.m <= 2 ? 8 : 16;
    i64 done = p_.m == 1 ? k_size & -(kStreams * P::kPair) : 0;
    if (done > 0) {
      add_scaled_rows(Strip<B>{a, b, p_.b.k_stride, P::kTile, (short_rows ? 4 : 1) * P::kPair * p_.b.k_stride,
                               done / P::kPair, columns / P::kTile, sums, adds});
    }
    for (i64 now = 0; done < k_size; done += now) {
      now = min(at_once, k_size - done);
      if (now > P::kPair) now &= -P::kPair;
      // A last half word reads its row twice, and a has a zero for the second.
      const i64 stride = now < P::kPair ? 0 : p_.b.k_stride;
      for (i64 row = 0, rows = 0; row < p_.m; row += rows) {
        rows = next_rows(p_.m - row, kTileRows);
        // The first pass waits for memory, so it looks along the rows. Later ones can fetch the next rows.
        const i64 ahead = row == 0 && !short_rows ? kJustAhead : (spread ? 16 : at_once) * stride;
        outer_products<P::kPair>(
            rows, Strip<B>{a.from(row, done / P::kPair), b + done * p_.b.k_stride, stride, P::kTile, ahead,
                           divide_up(now, P::kPair), columns / P::kTile, sums.from(row, 0), adds || done > 0});
      }
    }
  }

  const P& p_;
  bool by_columns_;
  bool pairs_;
};

}  // namespace tl::gemm
