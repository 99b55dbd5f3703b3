// How matmul reads its operands, and packs them into the form that its kernels multiply.
//
// Both operands are seen as lines along K, the axis that is summed: the rows of a, and the columns of b. The
// kernels work on words. A word is one element in its compute type or, for 8-bit integers, two neighbours along the
// K in 16 bits each.
#pragma once

#include "across.h"
#include "memory.h"
#include "prefetch.h"

namespace tl::gemm {

template <class T>
struct Lines {
  const T* data;
  i64 line_stride;
  i64 k_stride;

  TL_INLINE bool is_transposed() const { return line_stride == 1 && k_stride != 1; }

  TL_INLINE Lines from(i64 line, i64 k_size) const {
    return {data + line * line_stride + k_size * k_stride, line_stride, k_stride};
  }
};

/// Elements in a word.
template <class T>
constexpr int kStep = sizeof(T) == 1 && !kFloat<T> ? 2 : 1;

template <class T>
using Word = Compute<T>;

/// Words in a register.
template <class T>
constexpr int kWords = TL_VECTOR_BYTES / sizeof(Word<T>);

template <class T>
using Words = Lanes<Word<T>, kWords<T>>;

TL_INLINE i64 divide_up(i64 size, i64 unit) { return (size + unit - 1) / unit; }
TL_INLINE i64 round_up(i64 size, i64 unit) { return divide_up(size, unit) * unit; }

template <class V>
TL_INLINE Vec<i32> widen_pairs(V bytes) {
#if defined(TL_AVX2) && !defined(__clang__)
  const auto chars = as<Lanes<char, 16>>(bytes);
  return as<Vec<i32>>(kSigned<Element<V>> ? __builtin_ia32_pmovsxbw256(chars) : __builtin_ia32_pmovzxbw256(chars));
#else
  return as<Vec<i32>>(convert<i16>(bytes));
#endif
}

/// Consecutive words of one line, whose K stride is 1.
template <class T>
TL_INLINE Words<T> words_along(const T* p) {
  if constexpr (sizeof(T) >= 4) {
    return read<Words<T>>(p);
  } else if constexpr (kStep<T> == 2) {
    return widen_pairs(read<Lanes<T, 2 * kLanes>>(p));
  } else {
    return load(p, All{});
  }
}

struct Zip {
  static constexpr int source(int lane) { return lane / 2 + lane % 2 * 2 * kLanes; }
};

/// One word from each of several lines, whose line stride is 1. The second element of a word lies `next` further on.
template <class T>
TL_INLINE Words<T> words_across(const T* p, i64 next) {
  if constexpr (kStep<T> == 1) {
    return words_along(p);
  } else {
    // As the low half of a wider vector, so that the zip is one instruction.
    using Bits = Choose<kLanes == 4, i32, Choose<kLanes == 8, i64, __int128>>;
    const auto first = as<Lanes<T, 2 * kLanes>>(Lanes<Bits, 2>{as<Bits>(read<Lanes<T>>(p)), 0});
    const auto second = as<Lanes<T, 2 * kLanes>>(Lanes<Bits, 2>{as<Bits>(read<Lanes<T>>(p + next)), 0});
    return widen_pairs(shuffle<Zip>(first, second));
  }
}

/// As words_along, for any stride and `count` elements. The rest are zero.
template <class T>
__attribute__((noinline)) Words<T> some_words_along(const T* p, i64 stride, i64 count) {
  if constexpr (kStep<T> == 1 && kWords<T> == kLanes) {
    const Few n{min(count, kLanes)};
    return keep(stride == 1 ? load(p, n) : load_strided(p, stride, n), n, Words<T>{});
  } else {
    T elements[kWords<T> * kStep<T>] = {};
    for (i64 i = 0; i < min(count, kWords<T> * kStep<T>); ++i) elements[i] = p[i * stride];
    return words_along(elements);
  }
}

/// As words_across, for any stride and `count` lines, which may be none. The rest are zero.
template <class T>
TL_INLINE Words<T> some_words_across(const T* p, i64 stride, i64 next, i64 count) {
  if (count <= 0) return Words<T>{};
  if constexpr (kStep<T> == 1) {
    return some_words_along(p, stride, count);
  } else {
    T elements[2 * kLanes] = {};
    for (i64 i = 0; i < min(count, kLanes); ++i) {
      elements[2 * i] = p[i * stride];
      elements[2 * i + 1] = p[i * stride + next];
    }
    return words_along(elements);
  }
}

/// Packs as many whole squares as there are of lines that lie side by side.
template <class T>
TL_INLINE void transpose_lines(Lines<T> from, i64 lines, i64 k_size, Word<T>* to, i64 pitch) {
  constexpr i64 kSpan = kLanes * kStep<T>;
  for (i64 k = 0; k + kSpan <= k_size; k += kSpan) {
    for (i64 line = 0; line + kLanes <= lines; line += kLanes) {
      Words<T> square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        const T* p = from.data + line + (k + i * kStep<T>)*from.k_stride;
        __builtin_prefetch(p + 2 * kSpan * from.k_stride);
        square[i] = words_across(p, from.k_stride);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) write(to + (line + i) * pitch + k / kStep<T>, square[i]);
    }
  }
}

/// Writes the lines one after another, `pitch` words apart, with zeros up to a whole register.
template <class T>
__attribute__((noinline)) void pack_lines(Lines<T> from, i64 lines, i64 k_size, Word<T>* to, i64 pitch) {
  constexpr i64 kSpan = kWords<T> * kStep<T>;
  i64 transposed = 0;
  if constexpr (kWords<T> == kLanes) {
    if (from.is_transposed()) {
      transpose_lines(from, lines, k_size, to, pitch);
      transposed = lines & -kLanes;
    }
  }
  for (i64 line = 0; line < lines; ++line, to += pitch) {
    const T* p = from.from(line, 0).data;
    i64 k = line < transposed ? k_size & -kSpan : 0;
    if (from.k_stride == 1) {
#pragma GCC unroll 2
      for (; k + kSpan <= k_size; k += kSpan) write(to + k / kStep<T>, words_along(p + k));
    }
    for (; k < k_size; k += kSpan) {
      write(to + k / kStep<T>, some_words_along(p + k * from.k_stride, from.k_stride, k_size - k));
    }
  }
}

/// Writes panels of kPanel lines, each `pitch` words from the last, with the lines' words side by side. Missing lines
/// are zero. If K ends inside a word, the rest of that word is junk, which the other operand's zero cancels.
template <int kPanel, class T>
__attribute__((noinline)) void pack_panels(Lines<T> from, i64 lines, i64 k_size, Word<T>* to, i64 pitch) {
  constexpr i64 kWidth = kWords<T>;
  const auto target = [&](i64 line, i64 k) TL_LAMBDA {
    return to + static_cast<u64>(line) / kPanel * pitch + static_cast<u64>(k) / kStep<T> * kPanel +
           (line & (kPanel - 1));
  };
  // A corner is quick to read, and the loop at the end does whatever is left.
  i64 quick_lines = 0;
  i64 quick_k = 0;
  if (from.line_stride == 1) {
    quick_lines = lines & -kPanel;
    quick_k = k_size & -kStep<T>;
    for (i64 k = 0; k < quick_k; k += kStep<T>) {
      const T* p = from.data + k * from.k_stride;
      Word<T>* q = target(0, k);
      for (i64 line = 0; line < quick_lines; line += kPanel, q += pitch) {
        __builtin_prefetch(p + line + 4 * kStep<T> * from.k_stride);
#pragma GCC unroll 4
        for (i64 part = 0; part < kPanel; part += kWidth) write(q + part, words_across(p + line + part, from.k_stride));
      }
    }
  } else if constexpr (kWidth == kLanes) {
    if (from.k_stride == 1) {
      quick_lines = lines & -kLanes;
      quick_k = k_size & -(kLanes * kStep<T>);
    }
    for (i64 line = 0; line < quick_lines; line += kLanes) {
      for (i64 k = 0; k < quick_k; k += kLanes * kStep<T>) {
        const T* p = from.data + line * from.line_stride + k;
        Words<T> square[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) square[i] = words_along(p + i * from.line_stride);
        transpose(square);
        Word<T>* q = target(line, k);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) write(q + i * kPanel, square[i]);
      }
    }
  }
  for (i64 line = 0; line < round_up(lines, kPanel); line += kWidth) {
    for (i64 k = line < quick_lines ? quick_k : 0; k < k_size; k += kStep<T>) {
      const i64 next = k + 1 < k_size ? from.k_stride : 0;
      write(target(line, k), some_words_across(from.from(line, k).data, from.line_stride, next, lines - line));
    }
  }
}

}  // namespace tl::gemm
