// The innermost loops of blocks, and the state that reductions and scans keep across them.
#pragma once

#include "prefetch.h"
#include "simd.h"

namespace tl {

/// Calls `body(position, lanes)` for each vector of a row: whole ones unmasked, and then the edge.
/// The length is a multiple of kMultiple, which saves compiling loops that cannot run.
template <int kUnroll, int kMultiple = 1, class Body>
TL_INLINE void for_lanes(i64 length, const Body& body) {
  i64 position = 0;
  if constexpr (kUnroll > 1) {
    for (; position + kUnroll * kLanes <= length; position += kUnroll * kLanes) {
#pragma GCC unroll 8
      for (int copy = 0; copy < kUnroll; ++copy) body(position + copy * kLanes, All{});
    }
  }
  if constexpr (kUnroll == 1 || kMultiple % (kUnroll * kLanes) != 0) {
#pragma GCC unroll 1
    for (; position + kLanes <= length; position += kLanes) body(position, All{});
  }
  if constexpr (kMultiple % kLanes != 0) {
    if (position < length) body(position, Few{length - position});
  }
}

/// A part of a row whose length is part of its type, so that each of its vectors can have registers of its own.
template <int kVectors, class Count>
struct LaneStrip {
  Count lanes;
};

template <int kUnroll, int kMultiple = 1, int kVectors, class Count, class Body>
TL_INLINE void for_lanes(LaneStrip<kVectors, Count> strip, const Body& body) {
#pragma GCC unroll 8
  for (int vector = 0; vector < kVectors; ++vector) body(vector * kLanes, strip.lanes);
}

/// Calls `body(start, strip)` for strips of kVectors, then for shorter ones, and then for the edge.
template <int kVectors, int kMultiple, class Body>
TL_INLINE void for_strips(i64 length, const Body& body) {
  i64 start = 0;
#pragma GCC unroll 1
  for (; start + kVectors * kLanes <= length; start += kVectors * kLanes) body(start, LaneStrip<kVectors, All>{});
  if constexpr (kVectors > 2 && kMultiple % (kVectors * kLanes) != 0) {
    if (start + 2 * kLanes <= length) {
      body(start, LaneStrip<2, All>{});
      start += 2 * kLanes;
    }
  }
  if constexpr (kMultiple % (kVectors > 1 ? 2 * kLanes : kLanes) != 0) {
#pragma GCC unroll 1
    for (; start < length; start += kLanes) body(start, LaneStrip<1, Few>{Few{min(length - start, kLanes)}});
  }
}

/// As for_lanes, for a body that returns false to stop.
template <class Body>
TL_INLINE bool all_lanes(i64 length, const Body& body) {
  i64 position = 0;
  for (; position + kLanes <= length; position += kLanes) {
    if (!body(position, All{})) return false;
  }
  return position >= length || body(position, Few{length - position});
}

constexpr i64 kBurst = 128;

/// One value for each position of a short run of a row.
template <class T>
struct Burst {
  TL_INLINE Vec<T>& operator[](i64 column) { return vectors[static_cast<u64>(column) / kLanes]; }

  Vec<T> vectors[kBurst / kLanes];
};

/// A float sum takes this many steps in one accumulator before it moves to a total, which keeps its error small.
constexpr i64 kStepsBetweenFlushes = 256;

/// A reduction along the lanes. Vectors go to kWays accumulators in turn, so that one need not wait for the last.
template <class Combiner, class T, int kWays>
class RowReduction {
 public:
  static constexpr i64 kChunk = kStepsBetweenFlushes * kWays * kLanes;

  TL_INLINE explicit RowReduction(Vec<T> identity) : identity_(identity) { reset(); }

  /// The rotation costs nothing in a loop that is unrolled kWays times.
  template <class Count>
  TL_INLINE void add(Vec<T> v, Count n) {
    const Vec<T> next = Combiner::apply(ways_[0], keep(v, n, identity_));
#pragma GCC unroll 8
    for (int way = 1; way < kWays; ++way) ways_[way - 1] = ways_[way];
    ways_[kWays - 1] = next;
  }

  /// For float sums, after each chunk of a long row.
  TL_INLINE void flush() {
    total_ += fold<Sum>(combined())[0];
    reset();
  }

  [[nodiscard]] TL_INLINE Vec<T> flushed_result() const { return splat<T>(total_); }
  [[nodiscard]] TL_INLINE Vec<T> result() const { return fold<Combiner>(combined()); }

 private:
  TL_INLINE void reset() {
#pragma GCC unroll 8
    for (int way = 0; way < kWays; ++way) ways_[way] = identity_;
  }

  [[nodiscard]] TL_INLINE Vec<T> combined() const {
    if constexpr (kWays == 4) {
      return Combiner::apply(Combiner::apply(ways_[0], ways_[1]), Combiner::apply(ways_[2], ways_[3]));
    } else if constexpr (kWays == 2) {
      return Combiner::apply(ways_[0], ways_[1]);
    } else {
      return ways_[0];
    }
  }

  Vec<T> identity_;
  Vec<T> ways_[kWays];
  f64 total_ = 0;
};

/// Reductions across rows keep this many columns at a time.
constexpr i64 kStrip = 1024;

/// A reduction across rows, for one strip of columns.
template <class Combiner, class T>
class ColumnReduction {
 public:
  TL_INLINE ColumnReduction(Vec<T> identity, i64 width) : identity_(identity), count_((width + kLanes - 1) / kLanes) {
    asm("" : "+m"(identity));  // Otherwise zeros are filled in by `rep stos`, which is slow to start.
    for (i64 vector = 0; vector < count_; ++vector) recent_[vector] = totals_[vector] = identity;
  }

  TL_INLINE void add(i64 column, Vec<T> v) {
    Vec<T>& recent = recent_[static_cast<u64>(column) / kLanes];
    recent = Combiner::apply(recent, v);
  }

  TL_INLINE void end_row() {
    if (++rows_ % kStepsBetweenFlushes != 0) return;
    for (i64 vector = 0; vector < count_; ++vector) {
      totals_[vector] = Combiner::apply(totals_[vector], recent_[vector]);
      recent_[vector] = identity_;
    }
  }

  [[nodiscard]] TL_INLINE Vec<T> result(i64 column) const {
    return Combiner::apply(totals_[column / kLanes], recent_[column / kLanes]);
  }

 private:
  Vec<T> identity_;
  Vec<T> recent_[kStrip / kLanes];
  Vec<T> totals_[kStrip / kLanes];
  i64 count_;
  i64 rows_ = 0;
};

/// A reduction across a few rows, for one of `for_strips`.
template <class Combiner, class T>
class StripReduction {
 public:
  TL_INLINE explicit StripReduction(Vec<T> identity) : vectors_{identity, identity, identity, identity} {}

  TL_INLINE void add(i64 column, Vec<T> v) {
    vectors_[column / kLanes] = Combiner::apply(vectors_[column / kLanes], v);
  }

  [[nodiscard]] TL_INLINE Vec<T> result(i64 column) const { return vectors_[column / kLanes]; }

 private:
  Vec<T> vectors_[4];
};

/// A running float result has no blocks to sum in, so it is kept in double precision.
template <class T>
using Running = Choose<kFloat<T>, f64, Compute<T>>;

/// A scan along the lanes.
template <class Combiner, class T>
class RowScan {
 public:
  TL_INLINE explicit RowScan(Vec<T> identity) : identity_(convert<Running<T>>(identity)), carry_(identity_) {}

  TL_INLINE Vec<T> add(Vec<T> v) {
    const auto running = Combiner::apply(carry_, prefix<Combiner>(convert<Running<T>>(v), identity_));
    carry_ = splat<Running<T>>(running[kLanes - 1]);
    return convert<Compute<T>>(running);
  }

 private:
  Vec<Running<T>> identity_;
  Vec<Running<T>> carry_;
};

/// A scan across rows, for one strip of columns.
template <class Combiner, class T>
class ColumnScan {
 public:
  TL_INLINE ColumnScan(Vec<T> identity, i64 width) {
    for (i64 column = 0; column < width; column += kLanes) running_[column / kLanes] = convert<Running<T>>(identity);
  }

  TL_INLINE Vec<T> add(i64 column, Vec<T> v) {
    auto& running = running_[static_cast<u64>(column) / kLanes];
    running = Combiner::apply(running, convert<Running<T>>(v));
    return convert<Compute<T>>(running);
  }

 private:
  Vec<Running<T>> running_[kStrip / kLanes];
};

constexpr i64 kBand = 16;

/// A square of memory that is contiguous down its columns, as vectors along its rows.
template <class T>
struct Transposed {
  template <class Rows, class Columns>
  TL_INLINE Transposed(const T* corner, i64 column_stride, Rows height, Columns width) {
    if constexpr (kSame<Rows, All> && kSame<Columns, All>) {
#pragma GCC unroll 16
      for (int column = 0; column < kLanes; ++column) rows[column] = load(corner + column * column_stride, All{});
      transpose(rows);
    } else {
      load_edge(corner, column_stride, Few{height.count}, Few{width.count});
    }
  }

  /// Compiled once, since a block has three kinds of edge.
  __attribute__((noinline)) void load_edge(const T* corner, i64 column_stride, Few height, Few width) {
    if (height.count <= 2) {
      for (i64 row = 0; row < height.count; ++row) rows[row] = load_strided(corner + row, column_stride, width);
      return;
    }
#pragma GCC unroll 16
    for (int column = 0; column < kLanes; ++column) {
      rows[column] = load(corner + min(column, width.count - 1) * column_stride, height);
    }
    transpose(rows);
  }

  Vec<T> rows[kLanes];
};

}  // namespace tl
