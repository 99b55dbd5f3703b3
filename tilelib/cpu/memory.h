// Loads, which widen to the compute type, and stores, which round to nearest. `n` is All or Few, and no memory
// beyond its lanes is touched.
#pragma once

#include "cast.h"

namespace tl {
namespace detail {

template <class T>
TL_INLINE const Code<T>* codes_at(const T* p) {
  return reinterpret_cast<const Code<T>*>(p);
}

template <class T>
TL_INLINE Code<T>* codes_at(T* p) {
  return reinterpret_cast<Code<T>*>(p);
}

/// Spare lanes repeat the last element.
template <class T, class Offset, class Count>
TL_INLINE Vec<T> load_each(const T* p, const Offset& offset, Count n) {
  return decode<T>(generate<Codes<T>>([&](i64 lane) TL_LAMBDA { return codes_at(p)[offset(min(lane, n.count - 1))]; }));
}

template <class T, class Count>
TL_INLINE void store_codes(T* p, Codes<T> codes, Count n) {
  if constexpr (kSame<Count, All> && kWide<Vec<T>>) {
    write(p, low_half(codes));
    write(p + kLanes / 2, high_half(codes));
  } else if constexpr (kSame<Count, All>) {
    write(p, codes);
  } else {
    write_first(codes_at(p), codes, n.count);
  }
}

/// Of two vectors that share one element.
struct EvensOfOverlapping {
  static constexpr int source(int lane) { return 2 * lane + (2 * lane < kLanes ? 0 : 1); }
};

template <int kFirst>
struct InTurns {
  static constexpr int source(int lane) { return kFirst + lane / 2 + lane % 2 * kLanes; }
};

}  // namespace detail

template <class T>
TL_INLINE Vec<T> load(const T* p, All /*n*/) {
#if defined(TL_AVX2) && !defined(__clang__)
  if constexpr (kSame<T, bf16>) {
    // The load fills both halves for nothing, and then one shuffle widens.
    using Bytes = Lanes<char, 32>;
    const auto order = generate<Bytes>([](int byte) TL_LAMBDA { return byte % 4 < 2 ? -1 : byte / 4 * 2 + byte % 2; });
    const auto twice = __builtin_ia32_vbroadcastsi256(read<Lanes<long long, 2>>(p));
    return as<Vec<f32>>(__builtin_ia32_pshufb256(as<Bytes>(twice), order));
  }
#elif defined(TL_QUICK_WORD_SHUFFLES)
  if constexpr (kSame<T, bf16>) {
    Vec<f32> v{};
    asm("vpermw %g1, %2, %0%{%3%}%{z%}"
        : "=v"(v)
        : "v"(read<Lanes<u16>>(p)), "v"(iota<i32>() << 16), "Yk"(0xaaaaaaaaU));
    return v;
  }
#endif
  if constexpr (kSame<T, hf8>) {
    return detail::decode_hifloat<T>(detail::codes_at(p));
  } else if constexpr (kWide<Vec<T>>) {
    return join<Vec<T>>(read<Half<Vec<T>>>(p), read<Half<Vec<T>>>(p + kLanes / 2));
  } else {
    return detail::decode<T>(read<detail::Codes<T>>(p));
  }
}

template <class T>
TL_INLINE Vec<T> load(const T* p, Few n) {
  return detail::decode<T>(detail::read_first(detail::codes_at(p), n.count));
}

/// To all lanes.
template <class T>
TL_INLINE Vec<T> load_one(const T* p) {
  if constexpr (kSame<T, bf16>) {
    return as<Vec<f32>>(as<Vec<i32>>(filled<Lanes<u16, 2 * kLanes>>(*p)) << 16);
  } else if constexpr (!kCoded<T>) {
    return splat<T>(*p);
  } else {
    return detail::decode<T>(filled<detail::Codes<T>>(*p));
  }
}

template <class T, class Count>
TL_INLINE Vec<T> load_strided(const T* p, i64 stride, Count n) {
  return detail::load_each(p, [&](i64 lane) TL_LAMBDA { return lane * stride; }, n);
}

/// At a stride of 2. It also reads the elements in between.
template <class T, class Count>
TL_INLINE Vec<T> load_every_other(const T* p, Count n) {
  if constexpr (kSame<Count, All> && sizeof(T) <= 4) {
    using Codes = detail::Codes<T>;
    return detail::decode<T>(shuffle<detail::EvensOfOverlapping>(read<Codes>(p), read<Codes>(p + kLanes - 1)));
  } else {
    return load_strided(p, 2, n);
  }
}

/// With one load for each lane, which beats the gather instruction on Zen and on Intel's patched processors.
template <class T, class Count>
TL_INLINE Vec<T> gather(const T* p, Vec<i64> offsets, Count n) {
  return detail::load_each(p, [&](i64 lane) TL_LAMBDA { return offsets[lane]; }, n);
}

template <class T, class Count>
TL_INLINE void store(T* p, Vec<T> v, Count n) {
  detail::store_codes(p, detail::round_and_encode<T>(v), n);
}

/// For values that T holds exactly, such as those from a load or a cast.
template <class T, class Count>
TL_INLINE void store_exact(T* p, Vec<T> v, Count n) {
  detail::store_codes(p, detail::encode<T>(v), n);
}

/// Lane 0.
template <class T>
TL_INLINE void store_one(T* p, Vec<T> v) {
  *detail::codes_at(p) = detail::round_and_encode<T>(v)[0];
}

template <class T, class Count>
TL_INLINE void store_strided(T* p, i64 stride, Vec<T> v, Count n) {
  const auto codes = detail::round_and_encode<T>(v);
  for (i64 lane = 0; lane < n.count; ++lane) detail::codes_at(p)[lane * stride] = codes[lane];
}

template <class T, class Count>
TL_INLINE void store_interleaved(T* p, Vec<T> evens, Vec<T> odds, Count n) {
  if constexpr (kSame<Count, All> && sizeof(T) <= 4) {
    const auto first = detail::round_and_encode<T>(evens);
    const auto second = detail::round_and_encode<T>(odds);
    write(p, shuffle<detail::InTurns<0>>(first, second));
    write(p + kLanes, shuffle<detail::InTurns<kLanes / 2>>(first, second));
  } else {
    store_strided(p, 2, evens, n);
    store_strided(p + 1, 2, odds, n);
  }
}

/// The combiner of a plain store.
struct Replace {
  template <class V>
  static TL_INLINE V apply(V /*old*/, V value) {
    return value;
  }
};

/// In lane order, so lanes with equal offsets combine.
template <class Combiner, class T, class Count>
TL_INLINE void scatter(T* p, Vec<i64> offsets, Vec<T> v, Count n) {
  if constexpr (kSame<Combiner, Replace>) {
    const auto codes = detail::round_and_encode<T>(v);
    for (i64 lane = 0; lane < n.count; ++lane) detail::codes_at(p)[offsets[lane]] = codes[lane];
  } else {
    for (i64 lane = 0; lane < n.count; ++lane) {
      T* target = p + offsets[lane];
      store_one(target, Combiner::apply(load_one(target), filled<Vec<T>>(v[lane])));
    }
  }
}

}  // namespace tl
