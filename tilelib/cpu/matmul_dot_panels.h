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
  TL_INLINE explicit DotPanels(const Problem<A, B, C>& problem)
      : p_(problem), slice_(problem.slice_of_k((shares_a() ? 512 : 256) * kGroup<T>, kLanes * kGroup<T>)) {}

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
  // What is packed of b at a time is at most 256 KiB.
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

  /// Whether a already is rows of whole words.
  TL_INLINE bool shares_a() const {
    return Unit::kStaysInside && !Unit::kBiased && kSame<A, T> && p_.a.k_stride == 1 && p_.k % kGroup<T> == 0 &&
           p_.a.line_stride % kGroup<T> == 0;
  }

  /// Whether the rows of a lie side by side, and the unit can take them that way.
  TL_INLINE bool keeps_a_across() const { return Unit::kStaysInside && p_.a.is_transposed(); }

  /// What is known of a strip of a, for the test of subnormals.
  struct StripRange {
    i32 least;
    u32 widened;  ///< A bit for each panel. It stays set in later slices, since the sums may then be subnormal.
  };

  /// One worker's memory for a block.
  struct Workspace {
    Rows<Sum> sums;
    bool is_in_place;
    bool reuses_sums;  ///< With one slice, each strip is finished before the next begins.
    Rows<i32> strip;
    Rows<i32> panels;
    StripRange* ranges;
  };

  __attribute__((noinline)) bool multiply(Context* context, Block block) const {
    Scratch scratch(context);
    const i64 width = min(shares_a() ? p_.columns_at_once(padded_words(slice_)) : kBlockColumns,
                          round_up(block.columns, Unit::kColumns));
    const i64 words = padded_words(slice_);
    StripRange ranges[kBlockRows / Unit::kRows];
    Workspace room{.strip{nullptr, round_up(words, 2 * kSkew) + kSkew},
                   .panels{nullptr, words * Unit::kColumns + kSkew},
                   .ranges = ranges};
    // Adding slice after slice to c would round otherwise than a block that cannot be summed in place.
    if (Unit::kStaysInside && (p_.k == slice_ || !p_.adds)) room.sums = p_.sums_in_place(block, 1);
    room.is_in_place = room.sums.data != nullptr;
    room.reuses_sums = !room.is_in_place && p_.k == slice_;
    if (!room.is_in_place) {
      room.sums.pitch = round_up(block.columns, Unit::kColumns) + kSkew;
      const i64 rows = room.reuses_sums ? Unit::kStripRows : round_up(block.rows, Unit::kRows);
      room.sums.data = scratch.take<Sum>(rows, room.sums.pitch);
    }
    if (room.sums.data == nullptr) return false;
    room.strip.data = scratch.take<i32>(Unit::kStripRows, room.strip.pitch);
    if (room.strip.data == nullptr) return false;
    room.panels.data = scratch.take<i32>(width / Unit::kColumns, room.panels.pitch);
    if (room.panels.data == nullptr) return false;

    Unit unit;
    for (i64 start = 0; start < p_.k; start += slice_) {
      if (is_interrupted(context)) return false;
      for (i64 left = 0; left < block.columns; left += width) {
        multiply_slice(unit, room, block,
                       {block.row, block.rows, block.column + left, min(width, block.columns - left)}, start);
      }
    }
    return true;
  }

  TL_INLINE void multiply_slice(Unit& unit, const Workspace& room, const Block& block, const Block& part,
                                i64 start) const {
    const i64 left = part.column - block.column;
    const i64 count = divide_up(part.columns, Unit::kColumns);  // Of panels.
    const i64 k_size = min(slice_, p_.k - start);
    const i64 words = divide_up(k_size, kGroup<T>);
    pack_groups<Unit::kColumns, B>({p_.b.from(part.column, start), part.columns, k_size},
                                   {room.panels.data, room.panels.pitch, count * Unit::kColumns, padded_words(k_size)},
                                   0);
    Sum excess[kBlockColumns];
    i64 least_in_panel[kBlockColumns / Unit::kColumns];
    for (i64 j = 0; j < count; ++j) {
      const i32* const panel = room.panels.from(j, 0).data;
      if constexpr (Unit::kBiased) Unit::find_excess(panel, words, excess + j * Unit::kColumns);
      if constexpr (kFloat<T>) least_in_panel[j] = least_exponent(panel, 1, 0, words * Unit::kColumns);
    }
    Lookahead lookahead = p_.lookahead(block, part, start, slice_, block.rows / Unit::kRows * count * words);
    const i64 strip_rows = shares_a() ? Unit::kRows : Unit::kStripRows;
    StripRange* range = room.ranges;
    for (i64 done = 0; done < block.rows; done += strip_rows, ++range) {
      const i64 rows = min(strip_rows, block.rows - done);
      const Rows<const i32> a = words_of_a({p_.a.from(block.row + done, start), rows, k_size}, room.strip);
      if (left == 0 && start == 0) range->widened = 0;
      if (left == 0 && kFloat<T>) {
        range->least = static_cast<i32>(keeps_a_across() ? least_exponent(a.data, 1, 0, words * Unit::kStripRows)
                                                         : least_exponent(a.data, rows, a.pitch, words));
      }
      const Rows<Sum> sums = room.sums.from(room.reuses_sums ? 0 : done, left);
      for (i64 i = 0; i < rows; i += Unit::kRows) {
        for (i64 j = 0; j < count; ++j) {
          const i64 column = j * Unit::kColumns;
          const u32 bit = u32{1} << (left + column) / Unit::kColumns;
          if (kFloat<T> && may_flush(range->least, least_in_panel[j])) range->widened |= bit;
          multiply_tile(unit, (range->widened & bit) != 0,
                        {a.from(i, 0).data, a.pitch, room.panels.from(j, 0).data, excess + column, words,
                         sums.from(i, column).data, sums.pitch, start > 0 || (room.is_in_place && p_.adds),
                         min(Unit::kRows, rows - i), min(Unit::kColumns, part.columns - column), &lookahead,
                         keeps_a_across() ? Unit::kStripRows : 1});
        }
      }
      if (!room.is_in_place && start + k_size == p_.k) {
        p_.store_sums(sums, {block.row + done, rows, part.column, part.columns});
      }
    }
  }

  TL_INLINE Rows<const i32> words_of_a(const Groups<A>& source, Rows<i32> strip) const {
    if (shares_a()) return {reinterpret_cast<const i32*>(source.from.data), source.from.line_stride / kGroup<T>};
    const i32 flip = Unit::kBiased ? kByteBias : 0;
    if (keeps_a_across()) {
      pack_across<Unit::kStripRows>(source, strip.data, flip);
      return {strip.data, 1};
    }
    const i64 rows = round_up(round_up(source.lines, Unit::kRows), kLanes);
    pack_groups<0, A>(source, {strip.data, strip.pitch, rows, padded_words(source.k_size)}, flip);
    return {strip.data, strip.pitch};
  }

  static TL_INLINE void multiply_tile(Unit& unit, bool widens, const DotTile<Sum>& tile) {
    if constexpr (kFloat<T>) {
      if (widens) return multiply_widened<Unit>(tile);
    }
    unit.multiply(tile);
  }

  const Problem<A, B, C>& p_;
  i64 slice_;
};

}  // namespace tl::gemm
