// Packs operands for dot-product instructions. Here a word is a group of neighbours along K, not widened: four
// bytes or two bf16. A narrower float becomes a bf16.
#pragma once

#include "across.h"
#include "matmul_operands.h"
#include "memory.h"

namespace tl::gemm {

template <class T>
constexpr int kGroup = kFloat<T> ? 2 : 4;

/// Two vectors of values that bf16 holds exactly, as words.
TL_INLINE Vec<i32> pair_up(Vec<f32> first, Vec<f32> second) {
  using Halves = Lanes<u16, 2 * kLanes>;
  return as<Vec<i32>>(shuffle<detail::EveryOther<1>>(as<Halves>(first), as<Halves>(second)));
}

/// Combines the unsigned halves of all the words.
template <class Combiner>
TL_INLINE i32 fold_halves(Vec<i32> words) {
  return fold<Combiner>(Combiner::apply(words & 0xffff, (words >> 16) & 0xffff))[0];
}

/// Consecutive words of a line whose K stride is 1.
template <class T>
TL_INLINE Vec<i32> read_groups(const T* p) {
  if constexpr (kGroup<T> * sizeof(T) == 4) {
    return read<Vec<i32>>(p);
#ifdef TL_AVX512
  } else if constexpr (kSame<T, f8e4m3>) {
    // With 1 added to a magnitude, NaN and the subnormals are the first nine, which a table has.
    using Halves = Lanes<u16, 2 * kLanes>;
    constexpr Halves kSpecial{0x7fc0, 0, 0x3b00, 0x3b80, 0x3bc0, 0x3c00, 0x3c20, 0x3c40, 0x3c60};
    Halves codes{};
    Halves special{};
    asm("vpmovsxbw %1, %0" : "=v"(codes) : "v"(read<Lanes<i8, 2 * kLanes>>(p)));
    const Halves next = (codes + 1) & 0x7f;
    asm("vpermw %1, %2, %0" : "=v"(special) : "v"(kSpecial), "v"(next));
    return as<Vec<i32>>(next < 9 ? special : (next << 4) + 0x3bf0) |
           (as<Vec<i32>>(codes) & static_cast<i32>(0x80008000U));
#endif
  } else {
    return pair_up(load(p, All{}), load(p + kLanes, All{}));
  }
}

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
      return read_groups(from.data + line * from.line_stride + first);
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
    return read_groups(elements);
  }

  template <class Count>
  static TL_INLINE Vec<i32> interleave(const T* p, i64 stride, i64 count, Count n) {
    const auto bits = [&](const T* row) TL_LAMBDA {
      if constexpr (kGroup<T> * sizeof(T) == 4) {
        return load(reinterpret_cast<const Choose<sizeof(T) == 1, u8, u16>*>(row), n);
      } else {
        return as<Vec<i32>>(as<Vec<u32>>(load(row, n)) >> 16);
      }
    };
    Vec<i32> words{};
#pragma GCC unroll 4
    for (int i = 0; i < kGroup<T>; ++i) {
      if (i < count) words |= bits(p + i * stride) << (i * 32 / kGroup<T>);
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

/// Writes up to kLines lines that lie side by side, and leaves them so. The bits of `flip` are inverted.
template <int kLines, class T>
__attribute__((noinline)) void pack_across(const Groups<T>& given, i32* to, i32 flip) {
  const Groups<T> source = given;  // Stores could change the original, for all the compiler knows.
  const i64 inside = source.lines == kLines ? source.k_size / kGroup<T> : 0;
  for (i64 word = 0; word * kGroup<T> < source.k_size; ++word, to += kLines) {
    if (word < inside) {
#pragma GCC unroll 4
      for (i64 line = 0; line < kLines; line += kLanes)
        write(to + line, source.template across<true>(line, word) ^ flip);
    } else {
      for (i64 line = 0; line < kLines; line += kLanes)
        write(to + line, source.template across<false>(line, word) ^ flip);
    }
  }
}

/// Among packed bf16 values other than zeros. It is as stored: 0 for a subnormal, 127 for one, and 256 if there are
/// none.
__attribute__((noinline)) inline i64 least_exponent(const i32* data, i64 runs, i64 pitch, i64 words) {
  using Keys = Lanes<u16, 2 * kLanes>;
  Keys least = ~Keys{};
  Keys other = least;
  // The shift drops the sign, and the subtraction turns a zero into the greatest key.
  const auto lower = [](Keys& so_far, Vec<i32> pairs) TL_LAMBDA {
    const Keys keys = (as<Keys>(pairs) << 1) - 1;
    so_far = keys < so_far ? keys : so_far;
  };
  for (i64 run = 0; run < runs; ++run, data += pitch) {
    i64 word = 0;
    for (; word + 2 * kLanes <= words; word += 2 * kLanes) {
      lower(least, read<Vec<i32>>(data + word));
      lower(other, read<Vec<i32>>(data + word + kLanes));
    }
    for (; word < words; word += kLanes) {
      const Few n{min(words - word, kLanes)};
      lower(least, keep(load(data + word, n), n, Vec<i32>{}));
    }
  }
  least = other < least ? other : least;
  return (fold_halves<Min>(as<Vec<i32>>(least)) + 1) >> 8;
}

}  // namespace tl::gemm
