// The inner loops of a packed matmul. Each unpacks a step along K of a pair of panels into registers, once, and runs
// all the rows past it. The sums stay in the first-level cache. One loop thus serves any number of rows.
#pragma once

#include "packed_dots.h"

namespace tl::packed {

#if defined(TL_AVX512) || defined(TL_NEON)
constexpr int kStrips = 2;  ///< Vectors of columns, whose eight quads each take half of the registers.
#else
constexpr int kStrips = 1;
#endif
constexpr int kColumns = 2 * kPanel;
constexpr i64 kMostRows = 128;

struct alignas(64) RowSums {
  f32 columns[kColumns];
};

/// A run of a block of two panels.
struct Place {
  const i32* blocks[2];
  unsigned k;  ///< Within the block.

  [[nodiscard]] TL_INLINE const i32* block(int column) const { return blocks[column / kPanel]; }
  template <class P>
  [[nodiscard]] TL_INLINE const i32* codes(int column) const {
    return block(column) + k / kRun * P::kRunWords + column % kPanel;
  }
};

/// Calls `body.operator()<count>(first)` over the rows, kMost at a time and then singly.
template <int kMost, class Body>
TL_INLINE void for_rows(i64 rows, const Body& body) {
  i64 row = 0;
#pragma GCC unroll 1
  for (; row + kMost <= rows; row += kMost) body.template operator()<kMost>(row);
#pragma GCC unroll 1
  for (; row < rows; ++row) body.template operator()<1>(row);
}

/// For int8 activations.
template <class P, class Dot>
struct IntegerKernel {
  using Activation = i8;
  static constexpr int kStep = P::kGroup;
  static constexpr int kQuads = kStep / 4;
  using Sum = typename Dot::template Sum<P::kLargestUnsigned>;

  /// What a step needs of a row.
  struct Record {
    i32 quads[kQuads];
    i32 start;  ///< What the zero point takes from the dot product.
    f32 scale;
    f32 total;  ///< Of the values, for the offset.
  };

  static TL_INLINE void prepare(Record& record, const i8* codes, f32 scale) {
    constexpr u64 kEven = 0x00ff00ff00ff00ff;
    __builtin_memcpy(record.quads, codes, kStep);
    u64 partial = 0;
    for (int byte = 0; byte < kStep; byte += 8) {
      const u64 biased = read<u64>(codes + byte) ^ 0x8080808080808080;
      partial += (biased & kEven) + (biased >> 8 & kEven);
    }
    const i32 sum = static_cast<i32>(partial * 0x0001000100010001 >> 48) - 128 * kStep;
    record.start = -P::zero_point(Dot::kIsSigned) * sum;
    record.scale = scale;
    record.total = scale * static_cast<f32>(sum);
  }

  static TL_INLINE void accumulate(f32* sums, Vec<i32> dot, Vec<f32> scale, Vec<f32> offset, const Record& record) {
    Vec<f32> sum = fma(convert<f32>(dot), scale * record.scale, read<Vec<f32>>(sums));
    if constexpr (P::kHasOffset) sum = fma(offset, splat<f32>(record.total), sum);
    write(sums, sum);
  }

  template <int kFirst>
  static TL_INLINE void step(const Place& place, int column, const Record* records, RowSums* sums, i64 rows) {
    Vec<i32> weights[kStrips][kQuads];
    Vec<f32> scales[kStrips];
    Vec<f32> offsets[kStrips];
    for_each_constant<kStrips>([&]<int kStrip>() TL_LAMBDA {
      const int own = column + kStrip * kLanes;
      scales[kStrip] = P::scale(place.block(own), own % kPanel, place.k + kFirst);
      offsets[kStrip] = P::offset(place.block(own), own % kPanel, place.k + kFirst);
      for_each_constant<kQuads>([&]<int kQuad>() TL_LAMBDA {
        weights[kStrip][kQuad] = P::template quad<Dot::kIsSigned, kFirst / 4 + kQuad>(place.codes<P>(own));
      });
    });
    for_rows<kSame<Dot, PairDot> ? 2 : 4>(rows, [&]<int kRows>(i64 row) TL_LAMBDA {
      Sum dots[kRows * kStrips];
      for_each_constant<kRows * kStrips>(
          [&]<int kAt>() TL_LAMBDA { dots[kAt].total = splat<i32>(records[row + kAt / kStrips].start); });
      for_each_constant<kQuads * kRows * kStrips>([&]<int kIndex>() TL_LAMBDA {
        constexpr int kQuad = kIndex / (kRows * kStrips);
        constexpr int kAt = kIndex % (kRows * kStrips);
        const Vec<i32> x = splat<i32>(records[row + kAt / kStrips].quads[kQuad]);
        dots[kAt].template add<kQuad>(weights[kAt % kStrips][kQuad], x);
      });
      for_each_constant<kRows * kStrips>([&]<int kAt>() TL_LAMBDA {
        constexpr int kStrip = kAt % kStrips;
        const i64 own = row + kAt / kStrips;
        accumulate(sums[own].columns + column + kStrip * kLanes, dots[kAt].result(), scales[kStrip], offsets[kStrip],
                   records[own]);
      });
    });
  }

  /// A run's records are [step, row].
  static TL_INLINE void run(const Place& place, const Record* records, RowSums* sums, i64 rows) {
#pragma GCC unroll 1
    for (int column = 0; column < kColumns; column += kStrips * kLanes) {
      for_each_constant<kRun / kStep>(
          [&]<int kIndex>() TL_LAMBDA { step<kIndex * kStep>(place, column, records + kIndex * rows, sums, rows); });
    }
  }
};

/// For float activations.
template <class P>
struct FloatKernel {
  using Activation = f32;
  static constexpr int kStep = 8;

  struct Record {
    f32 values[kStep];
  };

  static TL_INLINE void prepare(Record& record, const f32* values, f32 /*scale*/) {
    __builtin_memcpy(record.values, values, sizeof(Record));
  }

  template <int kFirst>
  static TL_INLINE void step(const Place& place, int column, const Record* records, RowSums* sums, i64 rows) {
    Vec<f32> weights[kStrips][kStep];
    for_each_constant<kStrips * kStep>([&]<int kIndex>() TL_LAMBDA {
      constexpr int kK = kIndex % kStep;
      const int own = column + kIndex / kStep * kLanes;
      const Vec<i32> quad = P::template quad<false, (kFirst + kK) / 4>(place.codes<P>(own));
      const Vec<i32> number = (quad >> (kK % 4 * 8) & 0xff) - P::zero_point(false);
      Vec<f32>& weight = weights[kIndex / kStep][kK];
      weight = convert<f32>(number) * P::scale(place.block(own), own % kPanel, place.k + kFirst);
      if constexpr (P::kHasOffset) weight += P::offset(place.block(own), own % kPanel, place.k + kFirst);
    });
    for_rows<4>(rows, [&]<int kRows>(i64 row) TL_LAMBDA {
      Vec<f32> dots[kRows * kStrips];
      const auto place_of = [&](int at)
                                TL_LAMBDA { return sums[row + at / kStrips].columns + column + at % kStrips * kLanes; };
      for_each_constant<kStep * kRows * kStrips>([&]<int kIndex>() TL_LAMBDA {
        constexpr int kK = kIndex / (kRows * kStrips);
        constexpr int kAt = kIndex % (kRows * kStrips);
        const Vec<f32> x = splat<f32>(records[row + kAt / kStrips].values[kK]);
        dots[kAt] = kK == 0 ? weights[kAt % kStrips][kK] * x : fma(weights[kAt % kStrips][kK], x, dots[kAt]);
      });
      for_each_constant<kRows * kStrips>(
          [&]<int kAt>() TL_LAMBDA { write(place_of(kAt), read<Vec<f32>>(place_of(kAt)) + dots[kAt]); });
    });
  }

  static TL_INLINE void run(const Place& place, const Record* records, RowSums* sums, i64 rows) {
#pragma GCC unroll 1
    for (int column = 0; column < kColumns; column += kStrips * kLanes) {
      for_each_constant<kRun / kStep>(
          [&]<int kIndex>() TL_LAMBDA { step<kIndex * kStep>(place, column, records + kIndex * rows, sums, rows); });
    }
  }
};

}  // namespace tl::packed
