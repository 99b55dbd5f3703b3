// The outer loops of a packed matmul: bands of rows, and pairs of panels, which the threads share.
#pragma once

#include "packed_kernels.h"
#include "prefetch.h"

namespace tl::packed {

template <class A>
struct Problem {
  i64 m;
  i64 panels;
  i64 blocks;
  Matrix<const A> a;
  Matrix<const f32> scales;
  Matrix<const i32> words;
  Matrix<f32> c;
};

template <class P, class Kernel>
class Driver {
 public:
  using A = typename Kernel::Activation;
  using Record = typename Kernel::Record;

  explicit Driver(const Problem<A>& problem)
      : p_(problem), k_(problem.blocks * P::kBlock), steps_(k_ / Kernel::kStep), pairs_((problem.panels + 1) / 2) {
    const i64 most = max(min(kBandBytes / max(steps_ * sizeof(Record), 1), kMostRows), kFewestRows);
    bands_ = (p_.m + most - 1) / most;
    band_rows_ = ((p_.m + bands_ - 1) / bands_ + 3) & -4;
    bands_ = (p_.m + band_rows_ - 1) / band_rows_;
  }

  bool run(Context* context) const {
    Scratch scratch(context);
    // AMX reads whole tiles.
    Record* const records = scratch.take<Record>(p_.m * steps_ + 18);
    if (records == nullptr) return false;
    const auto prepare_rows = [this, records](Context* /*worker*/, i64 begin, i64 end) {
      for (i64 row = 4 * begin; row < min(4 * end, p_.m); ++row) prepare(records, row);
      return true;
    };
    const auto multiply_pairs = [this, records](Context* worker, i64 begin, i64 end) {
      for (i64 task = begin; task < end; ++task) {
        if (is_interrupted(worker)) return false;
        multiply(records, task / pairs_ * band_rows_, task % pairs_);
      }
      return true;
    };
    // Reading a weight from memory costs about as much as multiplying it by 8 rows.
    const i64 work = kColumns * k_ * (min(band_rows_, p_.m) + 8) / 8;
    return parallel_for(context, {(p_.m + 3) / 4, 4 * k_, 1}, prepare_rows) &&
           parallel_for(context, {bands_ * pairs_, work, 1}, multiply_pairs);
  }

 private:
  /// A band's records stay in the second-level cache.
  static constexpr i64 kBandBytes = 576 << 10;
  static constexpr i64 kFewestRows = 32;
  /// On Zen 5, anything from 2 to 8 KiB reads at the bandwidth. A block's factors lie last, and are needed first.
  static constexpr i64 kPrefetchBytes = 2560 + 4 * P::kWords;
  static constexpr int kRuns = P::kBlock / kRun;

  /// A band's records are [step, row].
  void prepare(Record* records, i64 row) const {
    const i64 first = row / band_rows_ * band_rows_;
    const i64 rows = min(band_rows_, p_.m - first);
    Record* record = records + first * steps_ + (row - first);
    const Matrix<const A> a = p_.a;
    const Matrix<const f32> scales = p_.scales;
    for (i64 k = 0, end = k_; k < end; k += Kernel::kStep, record += rows) {
      const A* values = a.data + row * a.row_stride + k * a.column_stride;
      A copy[Kernel::kStep];
      if (a.column_stride != 1) {
        for (int each = 0; each < Kernel::kStep; ++each) copy[each] = values[each * a.column_stride];
        values = copy;
      }
      const f32 scale = kSame<A, i8> ? scales.data[row * scales.row_stride + k / kRun * scales.column_stride] : 1;
      Kernel::prepare(*record, values, scale);
    }
  }

  /// The two panels are half of the matrix apart, so that each stream of memory runs on into the next pair's.
  __attribute__((noinline)) void multiply(const Record* records, i64 first_row, i64 pair) const {
    const i64 rows = min(band_rows_, p_.m - first_row);
    const i64 panels[2] = {pair, min(pair + pairs_, p_.panels - 1)};
    const i64 block_stride = p_.words.column_stride;
    RowSums sums[kMostRows];
    for (i64 row = 0; row < rows; ++row) {
      for_each_constant<kColumns / kLanes>([&]<int kAt>()
                                               TL_LAMBDA { write(sums[row].columns + kAt * kLanes, Vec<f32>{}); });
    }
    Kernel kernel;
    records += first_row * steps_;
    Place place{{p_.words.data + panels[0] * p_.words.row_stride, p_.words.data + panels[1] * p_.words.row_stride}};
    for (i64 left = p_.blocks; left > 0; --left) {
#pragma GCC unroll 1
      for (place.k = 0; place.k < P::kBlock; place.k += kRun, records += kRun / Kernel::kStep * rows) {
        fetch_ahead(place);
        kernel.run(place, records, sums, rows);
      }
      for (const i32*& block : place.blocks) block += block_stride;
    }
    store(sums, first_row, rows, panels[0], 0);
    // The last pair of an odd number of panels has one of another's.
    if (pair + pairs_ < p_.panels) store(sums, first_row, rows, panels[1], kPanel);
  }

  static TL_INLINE void fetch_ahead(const Place& place) {
    constexpr int kShare = 4 * P::kWords / kRuns;
    for_each_constant<2 * ((kShare + kCacheLine - 1) / kCacheLine)>([&]<int kIndex>() TL_LAMBDA {
      const i64 ahead = kPrefetchBytes + place.k / kRun * kShare + kIndex / 2 * kCacheLine;
      __builtin_prefetch(reinterpret_cast<const u8*>(place.blocks[kIndex % 2]) + ahead);
    });
  }

  TL_INLINE void store(const RowSums* sums, i64 first_row, i64 rows, i64 panel, int column) const {
    const Matrix<f32> c = p_.c;
    for (i64 row = 0; row < rows; ++row) {
      f32* const start = c.data + (first_row + row) * c.row_stride + panel * kPanel * c.column_stride;
      if (c.column_stride == 1) {
        __builtin_memcpy(start, sums[row].columns + column, kPanel * sizeof(f32));
      } else {
        for (int each = 0; each < kPanel; ++each) start[each * c.column_stride] = sums[row].columns[column + each];
      }
    }
  }

  Problem<A> p_;
  i64 k_;
  i64 steps_;
  i64 pairs_;
  i64 bands_;
  i64 band_rows_;
};

}  // namespace tl::packed
