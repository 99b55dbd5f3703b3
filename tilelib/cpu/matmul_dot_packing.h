// Packs operands for dot-product instructions. Here a word is a group of neighbours along K, not widened: four
// bytes or two bf16.
#pragma once

#include "across.h"
#include "matmul_operands.h"
#include "memory.h"

namespace tl::gemm {

template <class T>
constexpr int kGroup = 4 / sizeof(T);

/// Part of an operand, as words. All around it are zeros.
///
/// With kInside, the caller promises that a vector lies wholly inside, and has a stride of 1.
template <class T>
struct Groups {
  Lines<T> from;
  i64 lines;
  i64 k_size;

  /// Which way a vector is quicker to read.
  TL_INLINE bool lies_across() const { return from.line_stride == 1 && from.k_stride != 1; }

  /// Consecutive words of one line.
  template <bool kInside>
  TL_INLINE Vec<i32> along(i64 line, i64 word) const {
    const i64 first = word * kGroup<T>;
    if (kInside || (from.k_stride == 1 && line < lines && first + kSpan <= k_size)) {
      return read<Vec<i32>>(from.data + line * from.line_stride + first);
    }
    if (line >= lines || first >= k_size) return Vec<i32>{};
    return one_by_one(from.from(line, first).data, from.k_stride, k_size - first);
  }

  /// One word from each of consecutive lines, whose line stride is 1.
  template <bool kInside>
  TL_INLINE Vec<i32> across(i64 line, i64 word) const {
    const i64 first = word * kGroup<T>;
    const i64 offset = line + first * from.k_stride;
    if (kInside || (line + kLanes <= lines && first + kGroup<T> <= k_size)) {
      return interleave(from.data + offset, from.k_stride, kGroup<T>, All{});
    }
    if (line >= lines || first >= k_size) return Vec<i32>{};
    return interleave_edge(from.data + offset, from.k_stride, k_size - first, Few{min(lines - line, kLanes)});
  }

 private:
  static constexpr i64 kSpan = kLanes * kGroup<T>;

  __attribute__((noinline)) static Vec<i32> one_by_one(const T* p, i64 stride, i64 count) {
    T elements[kSpan] = {};
    for (i64 i = 0; i < min(count, kSpan); ++i) elements[i] = p[i * stride];
    return read<Vec<i32>>(elements);
  }

  template <class Count>
  static TL_INLINE Vec<i32> interleave(const T* p, i64 stride, i64 count, Count n) {
    using Bits = Choose<sizeof(T) == 1, u8, u16>;
    Vec<i32> words{};
#pragma GCC unroll 4
    for (int i = 0; i < kGroup<T>; ++i) {
      if (i < count) words |= load(reinterpret_cast<const Bits*>(p + i * stride), n) << (i * 32 / kGroup<T>);
    }
    return keep(words, n, Vec<i32>{});
  }

  __attribute__((noinline)) static Vec<i32> interleave_edge(const T* p, i64 stride, i64 count, Few n) {
    return interleave(p, stride, count, n);
  }
};

/// Where packed words go, and how many, padding included. Both counts are multiples of kLanes.
struct Packed {
  i32* data;
  i64 pitch;  ///< From one row or panel to the next.
  i64 lines;
  i64 words;
};

/// Memory is read in its own order, and transposed in squares if the packed order differs. In the packed order, vectors
/// run along `inner`: the words of a row, or the lines of a panel.
template <int kPanel, bool kInside, class T>
__attribute__((noinline)) void copy_groups(const Groups<T>& given, const Packed& room, i32 flip) {
  // Stores could change the originals, for all the compiler knows.
  const Groups<T> source = given;
  const Packed to = room;
  constexpr bool kAcross = kPanel != 0;
  const auto get = [&](bool across, i64 outer, i64 inner) TL_LAMBDA {
    return across ? source.template across<kInside>(inner, outer) : source.template along<kInside>(outer, inner);
  };
  const auto put = [&](i64 outer, u64 inner, Vec<i32> v) TL_LAMBDA {
    if constexpr (kAcross) {
      write(to.data + inner / kPanel * to.pitch + outer * kPanel + inner % kPanel, v ^ flip);
    } else {
      write(to.data + outer * to.pitch + inner, v ^ flip);
    }
  };
  const i64 outers = kAcross ? to.words : to.lines;
  const i64 inners = kAcross ? to.lines : to.words;
  if (source.lies_across() == kAcross) {
    for (i64 outer = 0; outer < outers; ++outer) {
      for (i64 inner = 0; inner < inners; inner += kLanes) put(outer, inner, get(kAcross, outer, inner));
    }
  } else {
    for (i64 inner = 0; inner < inners; inner += kLanes) {
      for (i64 outer = 0; outer < outers; outer += kLanes) {
        Vec<i32> square[kLanes];
        if constexpr (kInside) {
#pragma GCC unroll 16
          for (int i = 0; i < kLanes; ++i) square[i] = get(!kAcross, inner + i, outer);
        } else {
          for (int i = 0; i < kLanes; ++i) square[i] = get(!kAcross, inner + i, outer);
        }
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) put(outer + i, inner, square[i]);
      }
    }
  }
}

/// Writes the lines as rows or, if kPanel is not 0, as panels of that many. The bits of `flip` are inverted.
template <int kPanel, class T>
TL_INLINE void pack_groups(const Groups<T>& source, const Packed& to, i32 flip) {
  const bool inside = to.lines == source.lines && to.words * kGroup<T> == source.k_size &&
                      (source.from.line_stride == 1 || source.from.k_stride == 1);
  inside ? copy_groups<kPanel, true>(source, to, flip) : copy_groups<kPanel, false>(source, to, flip);
}

/// Among packed bf16 values other than zeros. It is as stored: 0 for a subnormal, 127 for one, and 256 if there are
/// none.
__attribute__((noinline)) inline i64 least_exponent(const i32* data, i64 runs, i64 pitch, i64 words) {
  using Keys = Lanes<u16, 2 * kLanes>;
  Keys least = ~Keys{};
  for (i64 run = 0; run < runs; ++run) {
    for (i64 word = 0; word < words; word += kLanes) {
      // The shift drops the sign, and the subtraction turns a zero into the greatest key.
      const Keys keys = (read<Keys>(data + run * pitch + word) << 1) - 1;
      least = keys < least ? keys : least;
    }
  }
  const auto pairs = as<Vec<i32>>(least);
  return (fold<Min>(minimum(pairs & 0xffff, (pairs >> 16) & 0xffff))[0] + 1) >> 8;
}

}  // namespace tl::gemm
