// A matmul's operands, on their way through shared memory to the tensor cores.
#pragma once

#include "cuda/packs.h"

namespace tl {

/// Along which axis an operand's elements are neighbours. "Outer" is the left one's rows, or the right one's columns.
enum class Along : u8 { K, Outer, Neither };

template <class T, Along kItsAxis>
struct Strided {
  using Element = T;
  static constexpr Along kAxis = kItsAxis;
  static constexpr bool kIsInMemory = true;
  const T* data;
  i64 outer_stride, k_stride;

  [[nodiscard]] TL_INLINE const T* place(i64 outer, i64 k) const { return data + outer * outer_stride + k * k_stride; }
  TL_INLINE Wide<T> operator()(i64 outer, i64 k) const { return widen(*place(outer, k)); }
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
TL_INLINE auto read_run(const Operand& operand, i64 outer, i64 k, int count) {
  Pack<Wide<typename Operand::Element>, kLength> run;
  if constexpr (Operand::kIsInMemory && Operand::kAxis == kAxis) {
    const auto stored = load<kLength>(operand.place(outer, k), count);
    TL_UNROLL
    for (int at = 0; at < kLength; ++at) run.at[at] = at < count ? widen(stored.at[at]) : 0;
  } else {
    TL_UNROLL
    for (int at = 0; at < kLength; ++at)
      run.at[at] = at >= count ? 0 : kAxis == Along::K ? operand(outer, k + at) : operand(outer + at, k);
  }
  return run;
}

/// One slice of one operand, in `Mma`, the type that the tensor cores take. A wider float is split into an exact sum of
/// those.
template <class Operand, class Mma, int kTile>
struct Slice {
  using Element = typename Operand::Element;
  static constexpr int kSplits = kIsSame<Element, Mma> || sizeof(Element) == 1 ? 1 : sizeof(Element) == 2 ? 2 : 3;
  static constexpr int kSliceK = gpu::kSliceBytes / sizeof(Mma);
  static constexpr int kRun = 16 / sizeof(Mma);
  static constexpr int kSplitBytes = kTile * gpu::kPaddedSliceBytes;
  static constexpr int kBytes = kSplits * kSplitBytes;
  /// It keeps the order that it has in memory, and is transposed as it is read.
  static constexpr bool kIsTransposed = Operand::kAxis == Along::Outer && sizeof(Mma) == 2;
  static constexpr Along kRunAxis = kIsTransposed ? Along::Outer : Along::K;
  static constexpr int kPitch = kIsTransposed ? 2 * kTile + 16 : gpu::kPaddedSliceBytes;
  static constexpr bool kIsCopied = Operand::kIsInMemory && kIsSame<Element, Mma> && Operand::kAxis == kRunAxis;

  /// Whatever lies past `outers` or `k_extent` becomes zero.
  TL_INLINE static void fill(char* slice, const Operand& operand, i64 first_outer, i64 outers, i64 first_k,
                             i64 k_extent) {
    constexpr int kRuns = (kIsTransposed ? kTile : kSliceK) / kRun;
    constexpr int kLines = kIsTransposed ? kSliceK : kTile;
    constexpr bool kLinesAreNeighbours = Operand::kAxis == Along::Outer && !kIsTransposed;
    for (int chunk = gpu::thread_index(); chunk < kLines * kRuns; chunk += gpu::kThreads) {
      const int line = kLinesAreNeighbours ? chunk % kLines : chunk / kRuns;
      const int start = (kLinesAreNeighbours ? chunk / kLines : chunk % kRuns) * kRun;
      const i64 outer = first_outer + (kIsTransposed ? start : line);
      const i64 k = first_k + (kIsTransposed ? line : start);
      const int count = outer < outers && k < k_extent
                            ? static_cast<int>(min(kIsTransposed ? outers - outer : k_extent - k, kRun))
                            : 0;
      char* to = slice + line * kPitch + start * sizeof(Mma);
      if constexpr (kIsCopied) {
        const Mma* from = operand.place(outer, k);
        if (Pack<Mma, kRun>::moves_whole(from, count) && gpu::is_global(from)) {
          gpu::copy_async(to, from);
        } else {
          gpu::store_aligned(to, same_bits<Chunk<16>>(load<kRun>(from, count)));
        }
      } else {
        store_splits(to, read_run<kRun, kRunAxis>(operand, outer, k, count));
      }
    }
  }

  /// 16 outer positions by 32 bytes of K, in the order that a left operand's registers have.
  TL_INLINE static void read(unsigned (&parts)[4], const char* slice, int split, int outer, int half) {
    const int lane = gpu::thread_index() % gpu::kWarp;
    const int offset = kIsTransposed ? (16 * half + lane / 16 * 8 + lane % 8) * kPitch + 2 * (outer + (lane & 8))
                                     : (outer + lane % 16) * kPitch + 32 * half + lane / 16 * 16;
    gpu::load_matrices<kIsTransposed>(parts, slice + split * kSplitBytes + offset);
  }

 private:
  template <class Run>
  TL_INLINE static void store_splits(char* to, Run run) {
    TL_UNROLL
    for (int split = 0; split < kSplits; ++split) {
      Pack<Mma, kRun> units;
      TL_UNROLL
      for (int at = 0; at < kRun; ++at) {
        units.at[at] = exact_as<Mma>(static_cast<Wide<Mma>>(run.at[at]));
        if constexpr (kSplits > 1) run.at[at] -= widen(units.at[at]);
      }
      gpu::store_aligned(to + split * kSplitBytes, same_bits<Chunk<16>>(units));
    }
  }
};

}  // namespace tl
