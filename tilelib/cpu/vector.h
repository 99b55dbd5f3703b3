// Element types, vectors of them, and ways to make, split and rearrange vectors.
#pragma once

#include "../kernel.h"

#ifndef TL_VECTOR_BYTES
#if defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define TL_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define TL_VECTOR_BYTES 32
#else
#define TL_VECTOR_BYTES 16
#endif
#endif

// Vectors wider than a register never cross a library's boundary.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace tl {

using i8 = __INT8_TYPE__;
using i16 = __INT16_TYPE__;
using i32 = __INT32_TYPE__;
using u8 = __UINT8_TYPE__;
using u16 = __UINT16_TYPE__;
using u32 = __UINT32_TYPE__;
using u64 = __UINT64_TYPE__;
using f32 = float;
using f64 = double;

// These hold codes, which only loads and stores interpret.
enum class boolean : u8 {};
enum class f8e4m3 : u8 {};
enum class f8e5m2 : u8 {};
enum class f8e8m0 : u8 {};
enum class hf8 : u8 {};
enum class real_i8 : u8 {};  ///< An i8 that loads as an f32. It is never stored.
enum class f16 : u16 {};
enum class bf16 : u16 {};

constexpr int kLanes = TL_VECTOR_BYTES / 4;

template <class A, class B>
constexpr bool kSame = __is_same(A, B);
template <class T>
constexpr bool kCoded = __is_enum(T);
template <class T>
constexpr bool kNarrowFloat = kCoded<T> && !kSame<T, boolean>;
template <class T>
constexpr bool kFloat = kNarrowFloat<T> || kSame<T, f32> || kSame<T, f64>;
template <class T>
constexpr bool kSigned = kSame<T, i8> || kSame<T, i16> || kSame<T, i32> || kSame<T, i64>;

namespace detail {

template <bool kFirst, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};

template <class E, int kCount>
struct VectorType {
  typedef E Type __attribute__((vector_size(kCount * sizeof(E))));
};

template <class V>
auto first_lane(V v) {
  return v[0];
}

template <int... kIndices>
struct Indices {};

template <int kCount, int... kIndices>
struct Counting : Counting<kCount - 1, kCount - 1, kIndices...> {};
template <int... kIndices>
struct Counting<0, kIndices...> {
  using Type = Indices<kIndices...>;
};

template <int kCount>
using UpTo = typename Counting<kCount>::Type;

}  // namespace detail

template <bool kFirst, class A, class B>
using Choose = typename detail::Choice<kFirst, A, B>::Type;

/// What arithmetic on T runs in.
template <class T>
using Compute = Choose<kNarrowFloat<T>, f32, Choose<(sizeof(T) < 4), i32, T>>;

template <class E, int kCount = kLanes>
using Lanes = typename detail::VectorType<E, kCount>::Type;

/// kLanes values of type T, as their compute type. Vec<boolean> holds 0 or -1.
template <class T>
using Vec = Lanes<Compute<T>>;

using Mask = Vec<boolean>;

template <class V>
concept Vector = requires(V v) { v[0]; };

template <class V>
using Element = decltype(detail::first_lane(V{}));
template <class V>
constexpr int kCountOf = sizeof(V) / sizeof(Element<V>);

/// Integer vectors with the lanes of V.
template <class V>
using SignedOf = Lanes<Choose<sizeof(Element<V>) == 8, i64, i32>, kCountOf<V>>;
template <class V>
using UnsignedOf = Lanes<Choose<sizeof(Element<V>) == 8, u64, u32>, kCountOf<V>>;

/// How many lanes of a vector are in use: all, or from 1 to kLanes.
struct All {
  static constexpr i64 count = kLanes;
};
struct Few {
  i64 count;
};

/// The same bits as another type.
template <class To, class From>
TL_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

/// Each lane by the rules of C++.
template <class E, class V>
TL_INLINE Lanes<E, kCountOf<V>> convert(V v) {
#ifndef __OPTIMIZE__
  // At -O0, g++ 12 crashes on widening a register of AVX-512.
  if constexpr (sizeof(E) * kCountOf<V> > 64) {
    Lanes<E, kCountOf<V>> wide{};
    for (int lane = 0; lane < kCountOf<V>; ++lane) wide[lane] = static_cast<E>(v[lane]);
    return wide;
  }
#endif
  return __builtin_convertvector(v, Lanes<E, kCountOf<V>>);
}

namespace detail {

template <class V, class F, int... kIndices>
TL_INLINE V generate_lanes(const F& f, Indices<kIndices...> /*lanes*/) {
  return V{static_cast<Element<V>>(f(i64{kIndices}))...};
}

template <class V, int... kIndices>
TL_INLINE V count_up(Indices<kIndices...> /*lanes*/) {
  return V{kIndices...};
}

template <int kFirst, class V, int... kIndices>
TL_INLINE auto slice(V v, Indices<kIndices...> /*lanes*/) {
  return __builtin_shufflevector(v, v, (kFirst + kIndices)...);
}

template <class Order, class V, int... kIndices>
TL_INLINE V shuffle_lanes(V a, V b, Indices<kIndices...> /*lanes*/) {
  return __builtin_shufflevector(a, b, Order::source(kIndices)...);
}

}  // namespace detail

/// A whole vector at any alignment.
template <class V>
TL_INLINE V read(const void* p) {
  typedef V Unaligned __attribute__((aligned(1), may_alias));
  return *static_cast<const Unaligned*>(p);
}

template <class V>
TL_INLINE void write(void* p, V v) {
  typedef V Unaligned __attribute__((aligned(1), may_alias));
  *static_cast<Unaligned*>(p) = v;
}

/// Takes two registers. g++ splits its arithmetic well, but compares, selects and shuffles it a lane at a time, so
/// those work on halves. Taken through pointers, the halves stay in registers.
template <class V>
constexpr bool kWide = sizeof(V) > TL_VECTOR_BYTES;

template <class V>
using Half = Lanes<Element<V>, kCountOf<V> / 2>;

template <class V>
TL_INLINE Half<V> low_half(V v) {
  if constexpr (kWide<V>) return read<Half<V>>(&v);
  return detail::slice<0>(v, detail::UpTo<kCountOf<V> / 2>{});
}

template <class V>
TL_INLINE Half<V> high_half(V v) {
  if constexpr (kWide<V>) {
    return read<Half<V>>(reinterpret_cast<const char*>(&v) + sizeof(V) / 2);
#if defined(__AVX2__) && !defined(__clang__)
  } else if constexpr (sizeof(V) == 32) {
    // Left alone, g++ picks vperm2i128, which is microcoded on Zen.
    return as<Half<V>>(__builtin_ia32_extract128i256(as<Lanes<long long, 4>>(v), 1));
#endif
  } else {
    return detail::slice<kCountOf<V> / 2>(v, detail::UpTo<kCountOf<V> / 2>{});
  }
}

template <class V>
TL_INLINE V join(Half<V> low, Half<V> high) {
  V whole;
  write(&whole, low);
  write(reinterpret_cast<char*>(&whole) + sizeof(low), high);
  return whole;
}

/// Lane i is lane `Order::source(i)` of a followed by b.
template <class Order, class V>
TL_INLINE V shuffle(V a, V b) {
  return detail::shuffle_lanes<Order>(a, b, detail::UpTo<kCountOf<V>>{});
}

/// Lane i is f(i).
template <class V, class F>
TL_INLINE V generate(const F& f) {
  return detail::generate_lanes<V>(f, detail::UpTo<kCountOf<V>>{});
}

/// A real loop: `f` usually divides, and a copy of it for each lane takes seconds to compile.
template <class F>
TL_INLINE Vec<i64> per_lane(const F& f) {
  i64 values[kLanes];
#pragma GCC unroll 1
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = f(lane);
  return read<Vec<i64>>(values);
}

/// A scalar function on each lane, as a loop, for work that has no vector form.
template <class F, class V, class... More>
TL_INLINE V each_lane(const F& f, V first, More... more) {
  for (int lane = 0; lane < kCountOf<V>; ++lane) first[lane] = f(first[lane], more[lane]...);
  return first;
}

/// Subtracting zero, unlike adding it, keeps -0.
template <class V, class X>
TL_INLINE V filled(X x) {
  if constexpr (kWide<V>) {
    return join<V>(filled<Half<V>>(x), filled<Half<V>>(x));
  } else {
    return static_cast<Element<V>>(x) - V{};
  }
}

template <class T, class X>
TL_INLINE Vec<T> splat(X x) {
  if constexpr (kSame<T, boolean>) {
    return filled<Mask>(x != X{} ? -1 : 0);
  } else {
    return filled<Vec<T>>(x);
  }
}

template <class T>
TL_INLINE Vec<T> iota() {
  return detail::count_up<Vec<T>>(detail::UpTo<kLanes>{});
}

}  // namespace tl
