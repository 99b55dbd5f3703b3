// The innermost loops of matmul, which keep a tile of sums in registers.
#pragma once

#include "matmul_lookahead.h"
#include "matmul_operands.h"

namespace tl::gemm {

#if defined(TL_AVX512) || defined(TL_NEON)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

/// The tile of the outer-product kernel, in rows and registers. It leaves room for a row of b and a word of a.
constexpr int kTileRows = 6;
constexpr int kTileRegisters = kRegisters / 8;

template <class T>
constexpr int kTileColumns = kTileRegisters * kWords<T>;

/// The tile of the dot-product kernel.
constexpr int kDotRows = kRegisters == 32 ? 4 : 3;
constexpr int kDotColumns = 4;
/// Ice Lake reads memory a tenth faster in more streams, prefetched from further ahead, and Zen 4 a fifth slower.
/// AVX-512 with BF16 and no AMX is nearly always a Zen.
#if defined(__AVX512BF16__) && !defined(__AMX_TILE__)
constexpr bool kLikesManyStreams = false;
#else
constexpr bool kLikesManyStreams = kLanes == 16;
#endif
/// One row leaves registers for more columns.
constexpr int kLoneRowColumns = kLikesManyStreams ? 2 * kDotColumns : kDotColumns;

/// In each lane, sum + the products of the two pairs of 16-bit integers.
TL_INLINE Vec<i32> add_pair_products(Vec<i32> a, Vec<i32> b, Vec<i32> sum) {
  using Pairs [[maybe_unused]] = Lanes<i16, 2 * kLanes>;
#if defined(TL_AVX512) && defined(__AVX512VNNI__)
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#elif defined(TL_AVX512)
  asm("vpmaddwd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return sum + a;
#elif defined(TL_AVX2)
  return sum + __builtin_ia32_pmaddwd256(as<Pairs>(a), as<Pairs>(b));
#elif defined(TL_SSE2)
  return sum + __builtin_ia32_pmaddwd128(as<Pairs>(a), as<Pairs>(b));
#elif defined(TL_NEON)
  Vec<i32> low{};
  asm("smull %1.4s, %0.4h, %2.4h\n\tsmull2 %0.4s, %0.8h, %2.8h\n\taddp %0.4s, %1.4s, %0.4s"
      : "+w"(a), "=&w"(low)
      : "w"(b));
  return sum + a;
#else
  return sum + wrap<i16>(a) * wrap<i16>(b) + (a >> 16) * (b >> 16);
#endif
}

template <int kElementsInWord, class V>
TL_INLINE V multiply_add(V a, V b, V sum) {
  if constexpr (kElementsInWord == 2) {
    return add_pair_products(a, b, sum);
  } else if constexpr (kSame<V, Vec<f32>>) {
    return fma(a, b, sum);
  } else {
    return sum + a * b;
  }
}

/// Rows of words: packed lines of a, or sums.
template <class W>
struct Rows {
  W* data;
  i64 pitch;

  TL_INLINE Rows from(i64 row, i64 column) const { return {data + row * pitch + column, pitch}; }
};

/// A run of tiles of the outer-product kernel, side by side.
template <class T>
struct Strip {
  Rows<const Word<T>> a;
  const T* b;
  i64 b_k_stride;
  i64 b_tile_stride;
  i64 b_ahead;  ///< From each element of b to one that is wanted later.
  i64 words;    ///< Along K.
  i64 tiles;
  Rows<Word<T>> sums;
  bool adds;  ///< Otherwise the sums are overwritten.
  Lookahead* lookahead = nullptr;
  i64 a_k_stride = 1;
};

/// Keeps `kColumns` registers of sums for each row, from the start of tile `first`.
template <int kRows, int kColumns, int kElementsInWord, class T>
TL_INLINE void multiply_tiles(const Strip<T>& strip, i64 first, Lookahead& lookahead) {
  constexpr int kRegistersInLine = kCacheLine / (kWords<T> * sizeof(T));
  Words<T> sum[kRows][kColumns] = {};
  if (strip.adds) {
    prefetch_sums<kRows, kColumns * kWords<T>>(strip.sums.from(0, first * kTileColumns<T>).data, strip.sums.pitch,
                                               strip.words);
  }
  const T* b = strip.b + first * strip.b_tile_stride;
  const Word<T>* a = strip.a.data;
  for (i64 left = strip.words; left != 0; --left, a += strip.a_k_stride, b += kStep<T> * strip.b_k_stride) {
    Words<T> columns[kColumns];
#pragma GCC unroll 16
    for (int j = 0; j < kColumns; ++j) {
      const T* p = b + j * kWords<T>;
      columns[j] = words_across(p, strip.b_k_stride);
      if (j % kRegistersInLine == 0) __builtin_prefetch(p + strip.b_ahead);
      if (j % kRegistersInLine == 0 && kStep<T> == 2) __builtin_prefetch(p + strip.b_k_stride + strip.b_ahead);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const auto factor = filled<Words<T>>(a[i * strip.a.pitch]);
#pragma GCC unroll 16
      for (int j = 0; j < kColumns; ++j) sum[i][j] = multiply_add<kElementsInWord>(factor, columns[j], sum[i][j]);
    }
    if constexpr (kRows == kTileRows) {
      prefetch_next_strip<kRows>(a, strip.a.pitch, left);
      lookahead.step();
    }
  }
  const auto finish = [&](bool adds) TL_LAMBDA {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 16
      for (int j = 0; j < kColumns; ++j) {
        Word<T>* p = strip.sums.from(i, first * kTileColumns<T> + j * kWords<T>).data;
        write(p, adds ? read<Words<T>>(p) + sum[i][j] : sum[i][j]);
      }
    }
  };
  strip.adds ? finish(true) : finish(false);
}

/// Multiplies kRows rows of a by columns of b that lie side by side: packed panels, or b itself.
template <int kRows, int kElementsInWord, class T>
__attribute__((noinline)) void outer_products(const Strip<T>& given) {
  const Strip<T> strip = given;  // Stores could change the original, for all the compiler knows.
  Lookahead lookahead = strip.lookahead == nullptr ? Lookahead{} : *strip.lookahead;
  i64 tile = 0;
  if constexpr (kRows == 2) {
    // One tile has too few sums to hide the latency of their additions.
    for (; strip.b_tile_stride == kTileColumns<T> && tile + 2 <= strip.tiles; tile += 2) {
      multiply_tiles<kRows, 2 * kTileRegisters, kElementsInWord>(strip, tile, lookahead);
    }
  }
  for (; tile < strip.tiles; ++tile) multiply_tiles<kRows, kTileRegisters, kElementsInWord>(strip, tile, lookahead);
  if (strip.lookahead != nullptr) *strip.lookahead = lookahead;
}

template <int kElementsInWord, int kRows = kTileRows, class T>
TL_INLINE void outer_products(i64 rows, const Strip<T>& strip) {
  if (rows == kRows) return outer_products<kRows, kElementsInWord>(strip);
  if constexpr (kRows > 1) outer_products<kElementsInWord, kRows - 1>(rows, strip);
}

/// As outer_products for kTileRows rows of one tile, of which only the first `kColumns` registers are wanted.
template <int kColumns, int kElementsInWord, class T>
__attribute__((noinline)) void narrow_outer_products(const Strip<T>& given) {
  const Strip<T> strip = given;
  Lookahead none;
  multiply_tiles<kTileRows, kColumns, kElementsInWord>(strip, 0, none);
}

/// As outer_products, for packed panels that hold `columns` columns. A last tile that is half empty takes half the
/// time.
template <int kElementsInWord, class T>
TL_INLINE void outer_products(i64 rows, i64 columns, Strip<T> strip) {
  const i64 last = columns - (strip.tiles - 1) * kTileColumns<T>;
  const bool is_narrow = rows == kTileRows && last <= kTileColumns<T> / 2;
  if (is_narrow) --strip.tiles;
  if (strip.tiles > 0) outer_products<kElementsInWord>(rows, strip);
  if (!is_narrow) return;
  strip.b += strip.tiles * strip.b_tile_stride;
  strip.sums = strip.sums.from(0, strip.tiles * kTileColumns<T>);
  last <= kWords<T> ? narrow_outer_products<1, kElementsInWord>(strip)
                    : narrow_outer_products<kTileRegisters / 2, kElementsInWord>(strip);
}

/// How many long runs of memory `add_scaled_rows` reads at once.
constexpr int kStreams = 4;

/// As outer_products on b itself, for a single row, whose tile has too few sums to hide any latency. Here the factors
/// stay in registers and the sums in the L1 cache. Each stream is a part of K, which must divide evenly.
template <class T>
__attribute__((noinline)) void add_scaled_rows(const Strip<T>& given) {
  const Strip<T> strip = given;
  const i64 columns = strip.tiles * kTileColumns<T>;
  const i64 part = strip.words / kStreams;
  const i64 apart = part * kStep<T> * strip.b_k_stride;
  if (!strip.adds) __builtin_memset(strip.sums.data, 0, columns * sizeof(Word<T>));
  for (i64 word = 0; word < part; ++word) {
    Words<T> factors[kStreams];
#pragma GCC unroll 4
    for (int s = 0; s < kStreams; ++s) factors[s] = filled<Words<T>>(strip.a.data[word + s * part]);
    const T* b = strip.b + word * kStep<T> * strip.b_k_stride;
    for (i64 tile = 0; tile < columns; tile += kTileColumns<T>) {
#pragma GCC unroll 4
      for (i64 s = 0; s < kStreams; ++s) {
        // A word of bytes has two rows, which take turns.
        const i64 row = kStep<T> == 2 && (tile & kTileColumns<T>) != 0 ? strip.b_k_stride : 0;
        __builtin_prefetch(b + tile + s * apart + row + strip.b_ahead);
      }
#pragma GCC unroll 4
      for (i64 column = tile; column < tile + kTileColumns<T>; column += kWords<T>) {
        auto sum = read<Words<T>>(strip.sums.data + column);
#pragma GCC unroll 4
        for (int s = 0; s < kStreams; ++s) {
          sum = multiply_add<kStep<T>>(factors[s], words_across(b + column + s * apart, strip.b_k_stride), sum);
        }
        write(strip.sums.data + column, sum);
      }
    }
  }
}

/// The sums of the lanes of four vectors.
template <class V>
TL_INLINE Lanes<Element<V>, 4> sum_lanes(const V* v) {
  if constexpr (kCountOf<V> != kLanes) {
    Lanes<Element<V>, 4> sums{};
    for (int i = 0; i < 4 * kCountOf<V>; ++i) sums[i % 4] += v[i % 4][i / 4];
    return sums;
  } else {
    const auto merge = [](V a, V b) TL_LAMBDA {
      return shuffle<detail::Interleave<0>>(a, b) + shuffle<detail::Interleave<2>>(a, b);
    };
    const V sums = merge(merge(v[0], v[2]), merge(v[1], v[3]));
    if constexpr (kCountOf<V> == 4) return sums;
    if constexpr (kCountOf<V> == 8) return low_half(sums) + high_half(sums);
    if constexpr (kCountOf<V> == 16) {
      const auto half = low_half(sums) + high_half(sums);
      return low_half(half) + high_half(half);
    }
  }
}

/// A run of tiles of the dot-product kernel. The K stride of b is 1.
///
/// The columns of a tile are `spread` apart, so a run reads a few long streams. From memory, that was up to half as
/// fast again as reading neighbours.
template <class T, class Left = Rows<const Word<T>>>
struct Dots {
  Left a;
  const T* b;
  i64 b_line_stride;
  i64 b_ahead;       ///< From the start of each line to the first element to prefetch.
  i64 b_ahead_step;  ///< From there to the next.
  i64 columns;
  i64 spread;
  i64 first_tile, end_tile;
  i64 k_size;
  Rows<Word<T>> sums;
  bool adds;

  /// Past the edge, the last column is read again, and its sum dropped.
  TL_INLINE const T* line(i64 tile, i64 j) const { return b + min(tile + j * spread, columns - 1) * b_line_stride; }

  TL_INLINE void finish(i64 row, i64 tile, i64 j, Word<T> sum) const {
    if (tile + j * spread >= columns) return;
    Word<T>& total = *sums.from(row, tile + j * spread).data;
    total = adds ? total + sum : sum;
  }
};

/// A register of bf16 widens to its even and its odd elements in one instruction each. For a single row, which is worth
/// the trouble, the dot-product kernel takes b that way, and expects a to have been through `separate_odd_words`.
template <class T>
constexpr bool kSeparatesOdd = kSame<T, bf16>;

TL_INLINE void separate_odd_words(f32* words, i64 k_size) {
  for (f32* p = words; p + 2 * kLanes <= words + k_size; p += 2 * kLanes) {
    const auto low = read<Vec<f32>>(p);
    const auto high = read<Vec<f32>>(p + kLanes);
    write(p, shuffle<detail::EveryOther<0>>(low, high));
    write(p + kLanes, shuffle<detail::EveryOther<1>>(low, high));
  }
}

/// The first or the second of two registers of words.
template <class T>
TL_INLINE Words<T> one_of_two(const T* p, bool second) {
  if constexpr (kSeparatesOdd<T>) {
    return as<Vec<f32>>(second ? read<Vec<i32>>(p) & ~0xffff : read<Vec<i32>>(p) << 16);
  } else {
    return words_along(second ? p + kWords<T> * kStep<T> : p);
  }
}

template <int kRows, class T>
__attribute__((noinline)) void dot_products(const Dots<T>& given) {
  constexpr i64 kSpan = kWords<T> * kStep<T>;
  constexpr int kColumns = kRows == 1 ? kLoneRowColumns : kDotColumns;
  const Dots<T> dots = given;
  const i64 whole = dots.k_size & -kSpan;
  for (i64 tile = dots.first_tile; tile < dots.end_tile; ++tile) {
    const auto line = [&](i64 j) TL_LAMBDA { return dots.line(tile, j); };
    Words<T> sum[kRows][kColumns] = {};
    const auto step = [&](i64 word, const auto& words_of_b) TL_LAMBDA {
      Words<T> rows[kRows];
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) rows[i] = read<Words<T>>(dots.a.from(i, word).data);
#pragma GCC unroll 8
      for (int j = 0; j < kColumns; ++j) {
        const Words<T> words = words_of_b(j);
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) sum[i][j] = multiply_add<kStep<T>>(rows[i], words, sum[i][j]);
      }
    };
    if (whole < dots.k_size) {
      // The ragged end goes first, while no sums are in the way of a call.
      Words<T> ends[kColumns];
      for (int j = 0; j < kColumns; ++j) ends[j] = some_words_along(line(j) + whole, 1, dots.k_size - whole);
      step(whole / kStep<T>, [&](int j) TL_LAMBDA { return ends[j]; });
    }
    const T* lines[kColumns];
#pragma GCC unroll 8
    for (int j = 0; j < kColumns; ++j) lines[j] = line(j);
    i64 word = 0;
    i64 ahead = dots.b_ahead;
    for (; kRows == 1 && word + kWords<T> < whole / kStep<T>; word += 2 * kWords<T>, ahead += 2 * dots.b_ahead_step) {
      step(word, [&](int j) TL_LAMBDA {
        __builtin_prefetch(lines[j] + ahead);
        return one_of_two(lines[j] + word * kStep<T>, false);
      });
      step(word + kWords<T>, [&](int j) TL_LAMBDA { return one_of_two(lines[j] + word * kStep<T>, true); });
    }
    for (; word < whole / kStep<T>; word += kWords<T>, ahead += dots.b_ahead_step) {
      step(word, [&](int j) TL_LAMBDA {
        __builtin_prefetch(lines[j] + ahead);
        return words_along(lines[j] + word * kStep<T>);
      });
    }
    Word<T> totals[kRows][kColumns];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 2
      for (int j = 0; j < kColumns; j += 4) write(totals[i] + j, sum_lanes(sum[i] + j));
    }
    for (int j = 0; j < kColumns; ++j) {
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) dots.finish(i, tile, j, totals[i][j]);
    }
  }
}

template <int kRows = kDotRows, class T>
TL_INLINE void dot_products(i64 rows, const Dots<T>& dots) {
  if (rows == kRows) return dot_products<kRows>(dots);
  if constexpr (kRows > 1) dot_products<kRows - 1>(rows, dots);
}

/// The rows of the next tile. The last two tiles share evenly, as a very short one is slow.
TL_INLINE i64 next_rows(i64 left, i64 most) { return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most; }

}  // namespace tl::gemm
