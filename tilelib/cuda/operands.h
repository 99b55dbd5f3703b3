// A product's operands, on their way through shared memory to the tensor cores.
#pragma once

#include "cuda/packs.h"

namespace tl {

/// Along which axis an operand's elements are neighbours. "Outer" is the left one's rows, or the right one's columns.
enum class Along : u8 { Depth, Outer, Neither };

template <class T, Along kItsAxis>
struct Strided {
  using Element = T;
  static constexpr Along kAxis = kItsAxis;
  static constexpr bool kIsInMemory = true;
  const T* data;
  i64 outer_stride, depth_stride;

  [[nodiscard]] TL_INLINE const T* place(i64 outer, i64 depth) const {
    return data + outer * outer_stride + depth * depth_stride;
  }
  TL_INLINE Wide<T> operator()(i64 outer, i64 depth) const { return widen(*place(outer, depth)); }
};

/// Dequantised, scaled or gathered as it is needed.
template <class T, Along kItsAxis, class Function>
struct Computed : Function {
  using Element = T;
  static constexpr Along kAxis = kItsAxis;
  static constexpr bool kIsInMemory = false;
};

template <class T, Along kAxis, class Function>
TL_INLINE Computed<T, kAxis, Function> computed(const Function& function) {
  return {function};
}

/// `count` elements along an axis, then zeros.
template <int kLength, Along kAxis, class Operand>
TL_INLINE auto read_run(const Operand& operand, i64 outer, i64 depth, int count) {
  Pack<Wide<typename Operand::Element>, kLength> run;
  if constexpr (Operand::kIsInMemory && Operand::kAxis == kAxis) {
    const auto stored = load<kLength>(operand.place(outer, depth), count);
    TL_UNROLL
    for (int at = 0; at < kLength; ++at) run.at[at] = at < count ? widen(stored.at[at]) : 0;
  } else {
    TL_UNROLL
    for (int at = 0; at < kLength; ++at)
      run.at[at] = at >= count ? 0 : kAxis == Along::Depth ? operand(outer, depth + at) : operand(outer + at, depth);
  }
  return run;
}

/// One slice of one operand, as `Unit`s. A float with more bits than those is the exact sum of several pieces.
template <class Operand, class Unit, int kTile>
struct Slice {
  using Element = typename Operand::Element;
  static constexpr int kPieces = kIsSame<Element, Unit> || sizeof(Element) == 1 ? 1 : sizeof(Element) == 2 ? 2 : 3;
  static constexpr int kDepth = gpu::kSliceBytes / sizeof(Unit);
  static constexpr int kRun = 16 / sizeof(Unit);
  static constexpr int kPieceBytes = kTile * gpu::kPaddedSliceBytes;
  static constexpr int kBytes = kPieces * kPieceBytes;
  /// It keeps the order that it has in memory, and is transposed as it is read.
  static constexpr bool kIsTransposed = Operand::kAxis == Along::Outer && sizeof(Unit) == 2;
  static constexpr Along kRunAxis = kIsTransposed ? Along::Outer : Along::Depth;
  static constexpr int kPitch = kIsTransposed ? 2 * kTile + 16 : gpu::kPaddedSliceBytes;
  static constexpr bool kIsCopied = Operand::kIsInMemory && kIsSame<Element, Unit> && Operand::kAxis == kRunAxis;

  /// Whatever lies past `outers` or `depths` becomes zero.
  TL_INLINE static void fill(char* slice, const Operand& operand, i64 first_outer, i64 outers, i64 first_depth,
                             i64 depths) {
    constexpr int kRuns = (kIsTransposed ? kTile : kDepth) / kRun;
    constexpr int kLines = kIsTransposed ? kDepth : kTile;
    constexpr bool kLinesAreNeighbours = Operand::kAxis == Along::Outer && !kIsTransposed;
    for (int chunk = gpu::thread_index(); chunk < kLines * kRuns; chunk += gpu::kThreads) {
      const int line = kLinesAreNeighbours ? chunk % kLines : chunk / kRuns;
      const int start = (kLinesAreNeighbours ? chunk / kLines : chunk % kRuns) * kRun;
      const i64 outer = first_outer + (kIsTransposed ? start : line);
      const i64 depth = first_depth + (kIsTransposed ? line : start);
      const int count = outer < outers && depth < depths
                            ? static_cast<int>(min(kIsTransposed ? outers - outer : depths - depth, kRun))
                            : 0;
      char* to = slice + line * kPitch + start * sizeof(Unit);
      if constexpr (kIsCopied) {
        const Unit* from = operand.place(outer, depth);
        if (Pack<Unit, kRun>::moves_whole(from, count) && gpu::is_global(from)) {
          gpu::copy_async(to, from);
        } else {
          gpu::store_aligned(to, same_bits<Chunk<16>>(load<kRun>(from, count)));
        }
      } else {
        store_pieces(to, read_run<kRun, kRunAxis>(operand, outer, depth, count));
      }
    }
  }

  /// 16 outer positions by 32 bytes of depth, in the order that a left operand's registers have.
  TL_INLINE static void read(unsigned (&parts)[4], const char* slice, int piece, int outer, int half) {
    const int lane = gpu::thread_index() % gpu::kWarp;
    const int offset = kIsTransposed ? (16 * half + lane / 16 * 8 + lane % 8) * kPitch + 2 * (outer + (lane & 8))
                                     : (outer + lane % 16) * kPitch + 32 * half + lane / 16 * 16;
    gpu::load_matrices<kIsTransposed>(parts, slice + piece * kPieceBytes + offset);
  }

 private:
  template <class Run>
  TL_INLINE static void store_pieces(char* to, Run run) {
    TL_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      Pack<Unit, kRun> units;
      TL_UNROLL
      for (int at = 0; at < kRun; ++at) {
        units.at[at] = exact_as<Unit>(static_cast<Wide<Unit>>(run.at[at]));
        if constexpr (kPieces > 1) run.at[at] -= widen(units.at[at]);
      }
      gpu::store_aligned(to + piece * kPieceBytes, same_bits<Chunk<16>>(units));
    }
  }
};

}  // namespace tl
