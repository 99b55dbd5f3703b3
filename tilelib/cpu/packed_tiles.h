// The inner loop of a packed matmul on AMX. It gives the bits that IntegerKernel does.
#pragma once

#include "matmul_dot_trial.h"
#include "packed_kernels.h"

namespace tl::packed {

struct SignedBytes : PairDot {
  static constexpr bool kIsSigned = true;
};

/// A step is shorter than a tile's K, so the rest of the weights' tile is zeros, which cancel what follows a record.
template <class P, class Amx>
class TileKernel : public IntegerKernel<P, SignedBytes> {
 public:
  using Base = IntegerKernel<P, SignedBytes>;
  using Record = typename Base::Record;
  static constexpr i64 kFewestRows = 16;

  TL_INLINE void run(const Place& place, const Record* records, RowSums* sums, i64 rows) {
    for_each_constant<kRun / Base::kStep>([&]<int kIndex>() TL_LAMBDA {
      multiply<kIndex * Base::kStep>(place, records + kIndex * rows, rows);
      scale(place, place.k + kIndex * Base::kStep, records + kIndex * rows, sums, rows);
    });
  }

 private:
  /// All the rows at once, so that nothing waits for a tile that has just been stored.
  template <int kFirst>
  TL_INLINE void multiply(const Place& place, const Record* records, i64 rows) {
    for (int column = 0; column < kColumns; column += kLanes) {
      for_each_constant<Base::kQuads>([&]<int kQuad>() TL_LAMBDA {
        write(&weights_[kQuad][column], P::template quad<true, kFirst / 4 + kQuad>(place.codes<P>(column)));
      });
    }
    amx_.template load<6>(&weights_[0][0], kColumns);
    amx_.template load<7>(&weights_[0][kPanel], kColumns);
    for (i64 row = 0; row < rows; row += 32) {
      multiply_rows<0>(records, row);
      if (row + 16 < rows) multiply_rows<3>(records, row + 16);
    }
  }

  template <int kTile>
  TL_INLINE void multiply_rows(const Record* records, i64 row) {
    amx_.template load<kTile + 2>(records + row, sizeof(Record) / 4);
    for_each_constant<2>([&]<int kSide>() TL_LAMBDA {
      amx_.template clear<kTile + kSide>();
      amx_.template add_products<i8, kTile + kSide, kTile + 2, 6 + kSide>();
    });
    amx_.template store<kTile>(&dots_[row][0], kColumns);
    amx_.template store<kTile + 1>(&dots_[row][kPanel], kColumns);
  }

  TL_INLINE void scale(const Place& place, unsigned k, const Record* records, RowSums* sums, i64 rows) {
    for (int column = 0; column < kColumns; column += kLanes) {
      const Vec<f32> scale = P::scale(place.block(column), column % kPanel, k);
      const Vec<f32> offset = P::offset(place.block(column), column % kPanel, k);
      for (i64 row = 0; row < rows; ++row) {
        const Vec<i32> dot = read<Vec<i32>>(&dots_[row][column]) + records[row].start;
        Base::accumulate(sums[row].columns + column, dot, scale, offset, records[row]);
      }
    }
  }

  Amx amx_;
  alignas(64) i32 weights_[16][kColumns] = {};
  alignas(64) i32 dots_[kMostRows][kColumns];
};

/// The tile registers of a dot-product unit, or void if it has none.
template <class Unit>
struct TilesOf {
  using Type = void;
};
template <class Amx>
struct TilesOf<gemm::TileUnit<Amx, i8>> {
  using Type = Amx;
};

}  // namespace tl::packed
