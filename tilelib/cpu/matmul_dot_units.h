// The innermost loops of matmul on dot-product instructions. A unit multiplies one tile of packed operands.
#pragma once

#include "dot_instructions.h"
#include "matmul_lookahead.h"

namespace tl::gemm {

/// Four bytes with 128 in each. Flipping these bits adds 128 to signed bytes, and leaves them unsigned.
constexpr i32 kByteBias = static_cast<i32>(0x80808080U);

template <class Sum>
struct DotTile {
  const i32* a;  ///< Rows of words.
  i64 a_pitch;
  const i32* b;       ///< A panel: the first word of each column, then the second of each, and so on.
  const Sum* excess;  ///< What a biased unit adds too much to each column.
  i64 words;          ///< Along K. Zeros follow, up to a multiple of the unit's kWords.
  Sum* sums;
  i64 sums_pitch;
  bool adds;          ///< Otherwise the sums are overwritten.
  i64 rows, columns;  ///< Those that are wanted.
  Lookahead* lookahead;
  i64 a_k_stride = 1;  ///< From one word of a row to the next.
};

/// Keeps a tile of sums in vector registers, beside a row of the panel and a word of a. AVX2 has 16 registers, and the
/// others have 32.
template <class Dot, int kHeight = 6, int kRegisters = kLanes == 8 ? 2 : 4>
class VectorUnit {
 public:
  using Operand = typename Dot::Operand;
  using Sum = Compute<Operand>;

  static constexpr bool kBiased = Dot::kBiased;
  static constexpr int kRows = kHeight;
  static constexpr int kColumns = kRegisters * kLanes;
  static constexpr int kWords = 1;
  /// It touches only the wanted rows and sums, so neither a nor c needs a padded copy.
  static constexpr bool kStaysInside = true;
  /// Rows of a that are packed at a time: whole tiles, and whole squares of a transpose.
  static constexpr int kStripRows = kLanes == 16 ? 48 : 24;

  static bool is_permitted() { return true; }

  /// The excess is what a row of zeros would give.
  static void find_excess(const i32* panel, i64 words, Sum* excess) {
    Vec<Sum> sum[kRegisters] = {};
    for (i64 word = 0; word < words; ++word, panel += kColumns) {
#pragma GCC unroll 4
      for (int j = 0; j < kRegisters; ++j) {
        sum[j] = Dot::add_products(filled<Vec<i32>>(kByteBias), read<Vec<i32>>(panel + j * kLanes), sum[j]);
      }
    }
#pragma GCC unroll 4
    for (int j = 0; j < kRegisters; ++j) write(excess + j * kLanes, sum[j]);
  }

  TL_INLINE void multiply(const DotTile<Sum>& tile) {
    if (tile.columns > kColumns - kLanes) {
      return 2 * tile.rows > kRows ? multiply_part<kRows, kRegisters>(tile, 0)
                                   : multiply_part<(kRows + 1) / 2, kRegisters>(tile, 0);
    }
    i64 column = 0;
    for (; column + kLanes < tile.columns; column += 2 * kLanes) multiply_part<kRows, 2>(tile, column);
    if (column < tile.columns) multiply_part<kRows, 1>(tile, column);
  }

 private:
  template <int kHigh, int kWide>
  __attribute__((noinline)) static void multiply_part(const DotTile<Sum>& given, i64 column) {
    const DotTile<Sum> tile = given;  // Stores could change the original, for all the compiler knows.
    Lookahead lookahead = *tile.lookahead;
    Vec<Sum> sum[kHigh][kWide] = {};
    // Past the edge, the last row is read again, and its sums dropped.
    const i32* rows[kHigh];
#pragma GCC unroll 8
    for (int i = 0; i < kHigh; ++i) rows[i] = tile.a + min(i, tile.rows - 1) * tile.a_pitch;
    if (tile.adds) prefetch_sums<kHigh, kWide * kLanes>(tile.sums + column, tile.sums_pitch, tile.words);
    const i32* b = tile.b + column;
    for (i64 word = 0, at = 0; word < tile.words; ++word, at += tile.a_k_stride, b += kColumns) {
      Vec<i32> columns[kWide];
#pragma GCC unroll 4
      for (int j = 0; j < kWide; ++j) columns[j] = read<Vec<i32>>(b + j * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < kHigh; ++i) {
        const auto factor = filled<Vec<i32>>(read<i32>(rows[i] + at));
#pragma GCC unroll 4
        for (int j = 0; j < kWide; ++j) sum[i][j] = Dot::add_products(factor, columns[j], sum[i][j]);
      }
      prefetch_next_strip<kRows>(rows[0] + at, tile.a_pitch, word);
      lookahead.step();
    }
    *tile.lookahead = lookahead;
    const Few last{min(tile.columns - column - (kWide - 1) * kLanes, kLanes)};
    const auto finish = [&](bool adds) TL_LAMBDA {
#pragma GCC unroll 8
      for (int i = 0; i < kHigh; ++i) {
        if (i == tile.rows) break;
#pragma GCC unroll 4
        for (int j = 0; j < kWide; ++j) {
          Sum* const p = tile.sums + i * tile.sums_pitch + column + j * kLanes;
          const Vec<Sum> exact = kBiased ? sum[i][j] - read<Vec<Sum>>(tile.excess + column + j * kLanes) : sum[i][j];
          const auto put = [&](auto n) TL_LAMBDA { store(p, adds ? load(p, n) + exact : exact, n); };
          j + 1 < kWide ? put(All{}) : put(last);
        }
      }
    };
    tile.adds ? finish(true) : finish(false);
  }
};

/// Keeps two by two tiles of sums in registers 0 to 3, with a in 4 and 5, and b in 6 and 7.
template <class Tiles, class T>
class TileUnit {
 public:
  using Operand = T;
  using Sum = Compute<T>;

  static constexpr bool kBiased = false;
  static constexpr int kSide = 16;
  static constexpr int kRows = 2 * kSide;
  static constexpr int kColumns = 2 * kSide;
  static constexpr int kWords = kSide;
  static constexpr int kStripRows = kRows;
  static constexpr bool kStaysInside = false;

  static bool is_permitted() { return Tiles::is_permitted(); }

  TL_INLINE void multiply(const DotTile<Sum>& tile) {
    begin<0>(tile);
    begin<1>(tile);
    begin<2>(tile);
    begin<3>(tile);
    for (i64 word = 0; word < tile.words; word += kWords) {
      tiles_.template load<4>(tile.a + word, tile.a_pitch);
      tiles_.template load<6>(tile.b + word * kColumns, kColumns);
      tiles_.template add_products<T, 0, 4, 6>();
      tiles_.template load<7>(tile.b + word * kColumns + kSide, kColumns);
      tiles_.template add_products<T, 1, 4, 7>();
      tiles_.template load<5>(tile.a + kSide * tile.a_pitch + word, tile.a_pitch);
      tiles_.template add_products<T, 2, 5, 6>();
      tiles_.template add_products<T, 3, 5, 7>();
    }
    tiles_.template store<0>(quarter(tile, 0), tile.sums_pitch);
    tiles_.template store<1>(quarter(tile, 1), tile.sums_pitch);
    tiles_.template store<2>(quarter(tile, 2), tile.sums_pitch);
    tiles_.template store<3>(quarter(tile, 3), tile.sums_pitch);
  }

 private:
  static TL_INLINE Sum* quarter(const DotTile<Sum>& tile, int index) {
    return tile.sums + index / 2 * kSide * tile.sums_pitch + index % 2 * kSide;
  }

  template <int kTile>
  TL_INLINE void begin(const DotTile<Sum>& tile) {
    tile.adds ? tiles_.template load<kTile>(quarter(tile, kTile), tile.sums_pitch) : tiles_.template clear<kTile>();
  }

  Tiles tiles_;
};

/// Does what a bf16 unit does to a tile, more slowly, and flushes nothing.
template <class Unit>
void multiply_widened(DotTile<f32> tile) {
  constexpr int kRows = Unit::kRows % 8 == 0 ? 8 : 3;  // Few enough to leave registers for both halves of each word.
  static_assert(Unit::kRows % kRows == 0);
  for (i64 left = tile.rows; left > 0; left -= kRows) {
    tile.rows = min(left, kRows);
    VectorUnit<WidenedBf16Dot, kRows, Unit::kColumns / kLanes>().multiply(tile);
    tile.a += kRows * tile.a_pitch;
    tile.sums += kRows * tile.sums_pitch;
  }
}

// The best units that the compiler's flags allow. Tests name emulators before they include this file.
#ifndef TL_INT8_UNIT
#if defined(TL_AMX)
#define TL_INT8_UNIT TileUnit<Amx, i8>
#elif defined(TL_BYTE_DOT)
#define TL_INT8_UNIT VectorUnit<ByteDot>
#else
#define TL_INT8_UNIT void
#endif
#endif

#ifndef TL_BF16_UNIT
#if defined(TL_AMX)
#define TL_BF16_UNIT TileUnit<Amx, bf16>
#elif defined(TL_BF16_DOT)
#define TL_BF16_UNIT VectorUnit<Bf16Dot>
#else
#define TL_BF16_UNIT void
#endif
#endif

template <class T>
constexpr bool kExactInBf16 = kSame<T, bf16> || kSame<T, real_i8> || kSame<T, f8e4m3> || kSame<T, f8e5m2>;

/// The instruction of a unit that keeps its sums in vector registers, or void.
template <class Unit>
struct InstructionOf {
  using Type = void;
};
template <class Dot>
struct InstructionOf<VectorUnit<Dot>> {
  using Type = Dot;
};

/// The unit for these operands, or void.
template <class A, class B>
using DotUnit =
    Choose<kSame<A, i8> && kSame<B, i8>, TL_INT8_UNIT, Choose<kExactInBf16<A> && kExactInBf16<B>, TL_BF16_UNIT, void>>;

}  // namespace tl::gemm
