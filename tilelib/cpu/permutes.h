// Vectors whose lanes are picked from a short run of memory, or from a table. No load passes the elements at its ends.
#pragma once

#include "across.h"
#include "memory.h"

namespace tl {
namespace detail {

/// Lane i is lane `indices[i] % kLanes` of v.
template <class V>
TL_INLINE V permute(V v, Vec<i32> indices) {
#if defined(TL_AVX2)
  return as<V>(__builtin_ia32_permvarsi256(as<Vec<i32>>(v), indices));
#elif !defined(__clang__)
  return __builtin_shuffle(v, indices);
#elif defined(TL_AVX512)
  return as<V>(__builtin_ia32_permvarsi512(as<Vec<i32>>(v), indices));
#else
  return generate<V>([&](int lane) TL_LAMBDA { return v[indices[lane] & (kLanes - 1)]; });
#endif
}

/// kCount elements, a power of two, in the first lanes.
template <int kCount, class T>
TL_INLINE Vec<T> load_piece(const T* p) {
  constexpr int kBytes = kCount * sizeof(T);
  if constexpr (kCount == kLanes) {
    return load(p, All{});
  } else if constexpr (kBytes <= 8) {
    using Bits = Choose<kBytes == 1, u8, Choose<kBytes == 2, u16, Choose<kBytes == 4, u32, u64>>>;
    return decode<T>(as<Codes<T>>(Lanes<Bits, kLanes / kCount>{read<Bits>(p)}));
  } else {
    return load(p, Few{kCount});
  }
}

#if defined(TL_AVX512) || defined(TL_AVX2)
#define TL_SPREADS_BYTES 1

/// Lane i is byte `Order::source(i)` of kCount, a power of two. The load repeats them for nothing, and then one shuffle
/// picks and widens.
template <class Order, int kCount>
TL_INLINE Vec<i32> spread_bytes(const u8* p) {
  using Bits = Choose<kCount == 1, u8, Choose<kCount == 2, u16, Choose<kCount == 4, u32, u64>>>;
  auto repeated = as<Vec<i32>>(filled<Lanes<Bits, TL_VECTOR_BYTES / sizeof(Bits)>>(read<Bits>(p)));
  const auto order = generate<Vec<i32>>([](int lane) TL_LAMBDA { return ~0xff | Order::source(lane); });
  asm("vpshufb %2, %1, %0" : "=v"(repeated) : "v"(repeated), "v"(order));
  return repeated;
}
#endif

/// The offsets of the lanes from the first lane's element. Those beyond kLanes do not count.
template <int... kOffsets>
struct Pattern {
  static constexpr int kAt[sizeof...(kOffsets)] = {kOffsets...};

  static constexpr int extreme(int sign) {
    int most = 0;
    for (int lane = 0; lane < kLanes; ++lane) most = kAt[lane] * sign > most ? kAt[lane] * sign : most;
    return most * sign;
  }

  static constexpr int kLow = extreme(-1);
  static constexpr int kSpan = extreme(1) - kLow + 1;
  /// The span is read in pieces of this length. The last may overlap the one before.
  static constexpr int kPiece = kSpan >= kLanes ? kLanes : 1 << (31 - __builtin_clz(kSpan));

  /// Keeps the lanes of one vector, but for those that the piece from kStart on has.
  template <int kStart>
  struct Merge {
    static constexpr int source(int lane) {
      const int at = kAt[lane] - kLow - kStart;
      return at >= 0 && at < kPiece ? kLanes + at : lane;
    }
  };

  struct First {
    static constexpr int source(int lane) { return (kAt[lane] - kLow) % kPiece; }
  };

  template <int kStart = kPiece, class T>
  static TL_INLINE Vec<T> merge_pieces(Vec<T> v, const T* low) {
    if constexpr (kStart >= kSpan) {
      return v;
    } else {
      constexpr int kFirst = kStart + kPiece <= kSpan ? kStart : kSpan - kPiece;
      return merge_pieces<kStart + kPiece>(shuffle<Merge<kFirst>>(v, load_piece<kPiece>(low + kFirst)), low);
    }
  }
};

}  // namespace detail

template <int... kOffsets>
TL_INLINE Vec<i32> pattern() {
  return generate<Vec<i32>>([](int lane) TL_LAMBDA { return detail::Pattern<kOffsets...>::kAt[lane]; });
}

/// How far the quotient of `first + distances` is from that of `first`. The divisor is not negative, and no distance is
/// beyond 4096.
TL_INLINE Vec<i32> quotient_distances(i64 first, Vec<i32> distances, i64 divisor) {
  constexpr i64 kFarthest = 4096;
  if (divisor == 0) return Vec<i32>{};
  const i64 rest = first - floor_div(first, divisor) * divisor;
  if (divisor > kFarthest) {
    return (distances < static_cast<i32>(-min(rest, kFarthest))) -
           (distances >= static_cast<i32>(min(divisor - rest, kFarthest + 1)));
  }
  // Half way between integers, the error of the reciprocal changes no floor.
  return convert<i32>(
      floor((convert<f32>(distances + static_cast<i32>(rest)) + 0.5F) * (1 / static_cast<f32>(divisor))));
}

/// Each lane from so many elements after p. With kCreeps, each is as far as the one before, or one further.
template <bool kCreeps, class T, class Count>
TL_INLINE Vec<T> load_near(const T* p, Vec<i32> distances, Count n) {
  if constexpr (sizeof(T) <= 4 && kCreeps) {
    return detail::permute(load(p, Few{distances[n.count - 1] + 1}), distances);
  } else {
    if constexpr (sizeof(T) <= 4) {
      distances = keep(distances, n, Vec<i32>{});
      const i32 low = fold<Min>(distances)[0];
      const i32 span = fold<Max>(distances)[0] - low + 1;
      if (span <= kLanes) return detail::permute(load(p + low, Few{span}), distances - low);
    }
    return detail::load_each(p, [&](i64 lane) TL_LAMBDA { return distances[lane]; }, n);
  }
}

/// The same, for distances that are known.
template <int... kOffsets, class T, class Count>
TL_INLINE Vec<T> load_pattern(const T* p, Count n) {
  using Pattern = detail::Pattern<kOffsets...>;
#ifdef TL_SPREADS_BYTES
  if constexpr (kSame<Count, All> && kSame<T, u8> && Pattern::kSpan == Pattern::kPiece && Pattern::kSpan <= 8) {
    return detail::spread_bytes<typename Pattern::First, Pattern::kSpan>(p + Pattern::kLow);
  }
#endif
  if constexpr (kSame<Count, All> && sizeof(T) <= 4 && Pattern::kSpan <= 4 * kLanes) {
    const Vec<T> first = detail::load_piece<Pattern::kPiece>(p + Pattern::kLow);
    return Pattern::merge_pieces(shuffle<typename Pattern::First>(first, first), p + Pattern::kLow);
  } else {
    return detail::load_each(p, [](i64 lane) TL_LAMBDA { return Pattern::kAt[lane]; }, n);
  }
}

/// `f(codes)`, where f reads only the low four bits of each, and takes about kCost instructions. Its results for all
/// codes are the same all through a loop, so the C++ compiler computes them once.
template <int kCost, class F>
TL_INLINE auto look_up(Vec<i32> codes, const F& f) {
  if constexpr (kLanes == 16) {
    return detail::permute(f(iota<i32>()), codes);
  } else if constexpr (kLanes == 8 && kCost >= 6) {
    return select(codes << 28, detail::permute(f(iota<i32>() + 8), codes), detail::permute(f(iota<i32>()), codes));
  } else {
    return f(codes);
  }
}

}  // namespace tl
