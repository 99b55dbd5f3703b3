// Matmul for many rows on dot-product instructions: a block of b is packed into panels, and strips of a pass over it.
//
// One worker sums a block over the whole K, in slices of a fixed size. Strips and panels depend on the shapes
// alone. So how blocks are shared out changes no bit of the result, and each worker's scratch memory is bounded.
#pragma once

#include "matmul_dot_packing.h"
#include "matmul_dot_units.h"
#include "matmul_problem.h"

namespace tl::gemm {

template <class Unit, class A, class B, class C>
class DotPanels {
  using T = typename Unit::Operand;
  using Sum = typename Unit::Sum;

 public:
  /// No size may be 0.
  TL_INLINE explicit DotPanels(const Problem<A, B, C>& problem) : p_(problem) {}

  bool run(Context* context) const {
    constexpr i64 kEnoughParts = 32;
    constexpr i64 kPieceColumns = 64;
    constexpr i64 kLeastPieceRows = 192;
    // The parts form a grid, and a worker merges neighbours in a row. Each split of the rows packs b once more.
    const i64 across = divide_up(p_.n, kPieceColumns);
    const i64 down = max(divide_up(p_.m, kBlockRows), min(divide_up(kEnoughParts, across), p_.m / kLeastPieceRows));
    const i64 rows = round_up(divide_up(p_.m, down), Unit::kRows);
    const Work work{divide_up(p_.m, rows) * across, rows * min(p_.n, kPieceColumns) * p_.k / kGroup<T>, 1};
    return parallel_for(context, work, [&](Context* worker, i64 begin, i64 end) {
      for (i64 count = 0; begin < end; begin += count) {
        const i64 top = begin / across * rows;
        const i64 left = begin % across * kPieceColumns;
        count = min(min(across - begin % across, end - begin), kBlockColumns / kPieceColumns);
        if (!multiply(worker, {top, min(rows, p_.m - top), left, min(count * kPieceColumns, p_.n - left)}))
          return false;
      }
      return true;
    });
  }

 private:
  // Chosen from the sizes of caches, not by measurement: a packed block of b is 256 KiB.
  static constexpr i64 kSliceK = 256 * kGroup<T>;
  static constexpr i64 kBlockColumns = 256;
  static constexpr i64 kBlockRows = 768;
  static_assert(kBlockRows % Unit::kStripRows == 0 && kBlockColumns / Unit::kColumns <= 32);
  /// Added to each pitch, so that rows spread over the sets of a cache.
  static constexpr i64 kSkew = 16;

  static TL_INLINE i64 padded_words(i64 k_size) {
    return round_up(divide_up(k_size, kGroup<T>), max(Unit::kWords, kLanes));
  }

  /// The bf16 instructions flush subnormals. A value is a multiple of the last place of any lesser one, so every sum is
  /// a multiple of the product of two last places, and cannot be subnormal if that is not.
  static TL_INLINE bool may_flush(i64 field_a, i64 field_b) {
    constexpr i64 kToLastPlace = 127 + 7;
    constexpr i64 kLeastSafe = -124;  // The least normal is 2^-126, but the AMX of Bochs flushes that too.
    return min(field_a, field_b) == 0 || (field_a - kToLastPlace) + (field_b - kToLastPlace) < kLeastSafe;
  }

  __attribute__((noinline)) bool multiply(Context* context, Block block) const {
    Scratch scratch(context);
    const i64 count = divide_up(block.columns, Unit::kColumns);  // Of panels.
    const i64 most_words = padded_words(min(p_.k, kSliceK));
    const i64 a_pitch = round_up(most_words, 2 * kSkew) + kSkew;
    const i64 panel_pitch = most_words * Unit::kColumns + kSkew;
    const i64 sums_pitch = count * Unit::kColumns + kSkew;
    // With one slice, each strip is finished before the next begins.
    const bool reuses_sums = p_.k <= kSliceK;
    Sum* const sums = scratch.take<Sum>(reuses_sums ? Unit::kStripRows : round_up(block.rows, Unit::kRows), sums_pitch);
    if (sums == nullptr) return false;
    i32* const strip = scratch.take<i32>(Unit::kStripRows, a_pitch);
    if (strip == nullptr) return false;
    i32* const panels = scratch.take<i32>(count, panel_pitch);
    if (panels == nullptr) return false;

    Unit unit;
    Sum excess[kBlockColumns];
    i64 least_in_panel[kBlockColumns / Unit::kColumns];
    // A bit for each panel, in each strip. It stays set in later slices, since the sums may then be subnormal.
    u32 widened[kBlockRows / Unit::kStripRows] = {};
    for (i64 start = 0; start < p_.k; start += kSliceK) {
      if (is_interrupted(context)) return false;
      const i64 k_size = min(kSliceK, p_.k - start);
      const i64 words = divide_up(k_size, kGroup<T>);
      pack_groups<Unit::kColumns, B>({p_.b.from(block.column, start), block.columns, k_size},
                                     {panels, panel_pitch, count * Unit::kColumns, padded_words(k_size)}, 0);
      for (i64 j = 0; j < count; ++j) {
        const i32* const panel = panels + j * panel_pitch;
        if constexpr (Unit::kBiased) Unit::find_excess(panel, words, excess + j * Unit::kColumns);
        if constexpr (kFloat<T>) least_in_panel[j] = least_exponent(panel, 1, 0, words * Unit::kColumns);
      }
      for (i64 done = 0; done < block.rows; done += Unit::kStripRows) {
        const i64 rows = min(Unit::kStripRows, block.rows - done);
        pack_groups<0, A>({p_.a.from(block.row + done, start), rows, k_size},
                          {strip, a_pitch, round_up(round_up(rows, Unit::kRows), kLanes), padded_words(k_size)},
                          Unit::kBiased ? kByteBias : 0);
        u32& widens = widened[done / Unit::kStripRows];
        if constexpr (kFloat<T>) {
          const i64 least = least_exponent(strip, rows, a_pitch, words);
          for (i64 j = 0; j < count; ++j) widens |= u32{may_flush(least, least_in_panel[j])} << j;
        }
        Sum* const strip_sums = sums + (reuses_sums ? 0 : done) * sums_pitch;
        for (i64 i = 0; i < rows; i += Unit::kRows) {
          for (i64 j = 0; j < count; ++j) {
            const i64 column = j * Unit::kColumns;
            multiply_tile(unit, (widens >> j & 1) != 0,
                          {strip + i * a_pitch, a_pitch, panels + j * panel_pitch, excess + column, words,
                           strip_sums + i * sums_pitch + column, sums_pitch, start > 0});
          }
        }
        if (start + k_size == p_.k) {
          p_.store_sums({strip_sums, sums_pitch}, {block.row + done, rows, block.column, block.columns});
        }
      }
    }
    return true;
  }

  static TL_INLINE void multiply_tile(Unit& unit, bool widens, const DotTile<Sum>& tile) {
    if constexpr (kFloat<T>) {
      if (widens) return multiply_widened<Unit>(tile);
    }
    unit.multiply(tile);
  }

  const Problem<A, B, C>& p_;
};

}  // namespace tl::gemm
