// The instructions that vector extensions cannot express, or that g++ does not find. Each has a portable form.
//
// Builtins let the compiler fold loads and constants. Those of AVX-512 and NEON differ between compilers, so most of
// these are written in assembly.
#pragma once

#include "vector.h"

#if TL_VECTOR_BYTES == 64 && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define TL_AVX512 1
#elif TL_VECTOR_BYTES == 32 && defined(__AVX2__)
#define TL_AVX2 1
#elif TL_VECTOR_BYTES == 16 && defined(__SSE2__)
#define TL_SSE2 1
#elif TL_VECTOR_BYTES == 16 && defined(__aarch64__)
#define TL_NEON 1
#endif

// One vpermw replaces a shift and a change of width. It is slow on the first processors with AVX-512, which lack BF16.
#if defined(TL_AVX512) && defined(__AVX512BF16__)
#define TL_QUICK_WORD_SHUFFLES 1
#endif

#if defined(TL_AVX512) || defined(TL_NEON) || (defined(__FMA__) && (defined(TL_AVX2) || defined(TL_SSE2)))
#define TL_FMA 1
#endif

namespace tl {

/// a * b + c, with one rounding where the processor can. The math functions keep their accuracy either way.
TL_INLINE Vec<f32> fma(Vec<f32> a, Vec<f32> b, Vec<f32> c) {
#if !defined(TL_FMA)
  return a * b + c;
#elif __has_builtin(__builtin_elementwise_fma)
  return __builtin_elementwise_fma(a, b, c);
#elif defined(TL_AVX512)
  return __builtin_ia32_vfmaddps512_mask(a, b, c, 0xffff, 4);
#elif defined(TL_AVX2)
  return __builtin_ia32_vfmaddps256(a, b, c);
#elif defined(TL_SSE2)
  return __builtin_ia32_vfmaddps(a, b, c);
#elif __has_builtin(__builtin_aarch64_fmav4sf)
  return __builtin_aarch64_fmav4sf(a, b, c);
#else
  asm("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
  return c;
#endif
}

TL_INLINE Vec<f32> sqrt(Vec<f32> x) {
#if __has_builtin(__builtin_elementwise_sqrt)
  x = __builtin_elementwise_sqrt(x);
#elif defined(TL_AVX512)
  asm("vsqrtps %1, %0" : "=v"(x) : "v"(x));
#elif defined(TL_AVX2)
  x = __builtin_ia32_sqrtps256(x);
#elif defined(TL_SSE2)
  x = __builtin_ia32_sqrtps(x);
#elif defined(TL_NEON)
  asm("fsqrt %0.4s, %1.4s" : "=w"(x) : "w"(x));
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
#endif
  return x;
}

/// Bit i is lane i.
TL_INLINE u32 mask_bits(Mask mask) {
#if defined(TL_AVX512)
  return __builtin_ia32_cvtd2mask512(mask);
#elif defined(TL_AVX2)
  return __builtin_ia32_movmskps256(as<Vec<f32>>(mask));
#elif defined(TL_SSE2)
  return __builtin_ia32_movmskps(as<Vec<f32>>(mask));
#else
  mask &= 1 << iota<i32>();
  u32 bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= mask[lane];
  return bits;
#endif
}

namespace detail {

/// The larger of the two; NaN if x is. The result for a NaN limit varies.
TL_INLINE Vec<f32> at_least(Vec<f32> x, Vec<f32> limit) {
#if defined(TL_AVX512)
  asm("vmaxps %2, %1, %0" : "=v"(x) : "v"(limit), "v"(x));
#elif defined(TL_AVX2)
  x = __builtin_ia32_maxps256(limit, x);
#elif defined(TL_SSE2)
  x = __builtin_ia32_maxps(limit, x);
#elif defined(TL_NEON)
  asm("fmax %0.4s, %1.4s, %2.4s" : "=w"(x) : "w"(limit), "w"(x));
#else
  x = limit > x ? limit : x;
#endif
  return x;
}

TL_INLINE Vec<f32> at_most(Vec<f32> x, Vec<f32> limit) {
#if defined(TL_AVX512)
  asm("vminps %2, %1, %0" : "=v"(x) : "v"(limit), "v"(x));
#elif defined(TL_AVX2)
  x = __builtin_ia32_minps256(limit, x);
#elif defined(TL_SSE2)
  x = __builtin_ia32_minps(limit, x);
#elif defined(TL_NEON)
  asm("fmin %0.4s, %1.4s, %2.4s" : "=w"(x) : "w"(limit), "w"(x));
#else
  x = limit < x ? limit : x;
#endif
  return x;
}

/// Numbered as on x86.
enum class Direction : u8 { Nearest, Down, Up, Zero };

#if defined(TL_AVX512) || defined(TL_AVX2) || defined(TL_NEON) || (defined(TL_SSE2) && defined(__SSE4_1__))
#define TL_ROUND_INSTRUCTION 1

template <Direction kDirection>
TL_INLINE Vec<f32> round_instruction(Vec<f32> x) {
  [[maybe_unused]] constexpr int kQuietly = 8 | static_cast<int>(kDirection);
#if defined(TL_AVX512)
  asm("vrndscaleps %2, %1, %0" : "=v"(x) : "v"(x), "n"(kQuietly));
#elif defined(TL_AVX2)
  x = __builtin_ia32_roundps256(x, kQuietly);
#elif defined(TL_SSE2)
  x = __builtin_ia32_roundps(x, kQuietly);
#else
  if constexpr (kDirection == Direction::Nearest) asm("frintn %0.4s, %1.4s" : "=w"(x) : "w"(x));
  if constexpr (kDirection == Direction::Down) asm("frintm %0.4s, %1.4s" : "=w"(x) : "w"(x));
  if constexpr (kDirection == Direction::Up) asm("frintp %0.4s, %1.4s" : "=w"(x) : "w"(x));
  if constexpr (kDirection == Direction::Zero) asm("frintz %0.4s, %1.4s" : "=w"(x) : "w"(x));
#endif
  return x;
}
#endif

#if defined(TL_AVX512) || defined(TL_NEON) || (defined(TL_AVX2) && defined(__F16C__))
#define TL_F16_INSTRUCTIONS 1

TL_INLINE Lanes<u16> widen_signed_to_16(Lanes<u8> bytes) {
#if defined(TL_AVX2) && !defined(__clang__)
  return as<Lanes<u16>>(__builtin_ia32_pmovsxbw128(as<Lanes<char, 16>>(Lanes<i64, 2>{as<i64>(bytes), 0})));
#else
  return convert<u16>(as<Lanes<i8>>(bytes));
#endif
}

TL_INLINE Vec<f32> from_f16_instruction(Lanes<u16> codes) {
#if defined(TL_AVX2) && __has_builtin(__builtin_ia32_vcvtph2ps256)
  return __builtin_ia32_vcvtph2ps256(as<Lanes<i16>>(codes));
#else
  Vec<f32> x{};
#if defined(TL_NEON)
  asm("fcvtl %0.4s, %1.4h" : "=w"(x) : "w"(codes));
#else
  asm("vcvtph2ps %1, %0" : "=v"(x) : "v"(codes));
#endif
  return x;
#endif
}

/// Rounds to nearest even.
TL_INLINE Lanes<u16> to_f16_instruction(Vec<f32> x) {
  Lanes<u16> codes{};
#if defined(TL_NEON)
  asm("fcvtn %0.4h, %1.4s" : "=w"(codes) : "w"(x));
#else
  asm("vcvtps2ph $0, %1, %0" : "=v"(codes) : "v"(x));
#endif
  return codes;
}
#endif

/// 8- or 16-bit integers as 32-bit ones.
template <class V>
TL_INLINE Vec<i32> widen(V v) {
  using E [[maybe_unused]] = Element<V>;
#if defined(TL_AVX2) && !defined(__clang__)
  if constexpr (sizeof(E) == 2) {
    const auto words = as<Lanes<i16>>(v);
    return kSigned<E> ? __builtin_ia32_pmovsxwd256(words) : __builtin_ia32_pmovzxwd256(words);
  } else {
    const auto bytes = as<Lanes<char, 16>>(Lanes<i64, 2>{as<i64>(v), 0});
    return kSigned<E> ? __builtin_ia32_pmovsxbd256(bytes) : __builtin_ia32_pmovzxbd256(bytes);
  }
#elif defined(TL_AVX512)
  Vec<i32> wide{};
  if constexpr (kSame<E, i8>) asm("vpmovsxbd %1, %0" : "=v"(wide) : "v"(v));
  if constexpr (kSame<E, u8>) asm("vpmovzxbd %1, %0" : "=v"(wide) : "v"(v));
  if constexpr (kSame<E, i16>) asm("vpmovsxwd %1, %0" : "=v"(wide) : "v"(v));
  if constexpr (kSame<E, u16>) asm("vpmovzxwd %1, %0" : "=v"(wide) : "v"(v));
  return wide;
#elif defined(TL_NEON) && !defined(__clang__)
  if constexpr (sizeof(E) == 2) {
    return convert<i32>(v);
  } else {
    // g++ would widen four bytes one at a time.
    Lanes<Choose<kSigned<E>, i16, u16>, 2 * kLanes> halves{};
    if constexpr (kSigned<E>) asm("sxtl %0.8h, %1.8b" : "=w"(halves) : "w"(as<f32>(v)));
    if constexpr (!kSigned<E>) asm("uxtl %0.8h, %1.8b" : "=w"(halves) : "w"(as<f32>(v)));
    return convert<i32>(low_half(halves));
  }
#else
  return convert<i32>(v);
#endif
}

/// The 8- or 16-bit integer that starts at byte kOffset of each lane.
template <class E, int kOffset = 0>
TL_INLINE Lanes<E> narrow(Vec<i32> v) {
#if defined(TL_AVX2)
  // Each half gathers its own bytes, since moves between halves are slow.
  using Bytes = Lanes<char, 32>;
  constexpr int kSize = sizeof(E);
  const auto order = generate<Bytes>([](int byte) TL_LAMBDA { return byte / kSize % 4 * 4 + byte % kSize + kOffset; });
  const auto picked = as<Vec<i32>>(__builtin_ia32_pshufb256(as<Bytes>(v), order));
  if constexpr (sizeof(E) == 2) {
    return as<Lanes<E>>(
        __builtin_shufflevector(as<Lanes<i64, 2>>(low_half(picked)), as<Lanes<i64, 2>>(high_half(picked)), 0, 2));
  } else {
    return as<Lanes<E>>(as<Lanes<i64, 2>>(__builtin_shufflevector(low_half(picked), high_half(picked), 0, 4, 1, 5))[0]);
  }
#else
#ifdef TL_QUICK_WORD_SHUFFLES
  if constexpr (sizeof(E) == 2 && kOffset == 2) {
    Lanes<E> high{};
    asm("vpermw %1, %2, %g0" : "=v"(high) : "v"(v), "v"(iota<i32>() * 0x40004 + 0x30001));
    return high;
  }
#endif
  return convert<E>(v >> (8 * kOffset));
#endif
}

/// The first `count` lanes from memory, which may end there.
template <class E>
TL_INLINE Lanes<E> read_first(const E* p, i64 count) {
#if defined(TL_AVX512)
  if constexpr (sizeof(E) <= 4) {
    Lanes<E> v{};
    const u16 lanes = (1U << count) - 1;
    const auto& memory = *reinterpret_cast<const E(*)[kLanes]>(p);
    if constexpr (sizeof(E) == 1) asm("vmovdqu8 %1, %0%{%2%}%{z%}" : "=v"(v) : "m"(memory), "Yk"(lanes));
    if constexpr (sizeof(E) == 2) asm("vmovdqu16 %1, %0%{%2%}%{z%}" : "=v"(v) : "m"(memory), "Yk"(lanes));
    if constexpr (sizeof(E) == 4) asm("vmovdqu32 %1, %0%{%2%}%{z%}" : "=v"(v) : "m"(memory), "Yk"(lanes));
    return v;
  }
#elif defined(TL_AVX2)
  if constexpr (sizeof(E) == 4) {
    const Mask lanes = iota<i32>() < static_cast<i32>(count);
    return as<Lanes<E>>(__builtin_ia32_maskloadd256(reinterpret_cast<const Vec<i32>*>(p), lanes));
  } else if constexpr (sizeof(E) == 2) {
    // Whole pairs under a mask, and the last element in every other lane.
    using Pairs = Lanes<i32, 4>;
    const Pairs whole = Pairs{1, 3, 5, 7} < static_cast<i32>(count);
    const Pairs pairs = __builtin_ia32_maskloadd(reinterpret_cast<const Pairs*>(p), whole);
    return as<Lanes<E>>(pairs | (as<Pairs>(filled<Lanes<E>>(p[count - 1])) & ~whole));
  }
#endif
  return generate<Lanes<E>>([&](i64 lane) TL_LAMBDA { return p[min(lane, count - 1)]; });
}

/// The first `count` lanes to memory, by halves: the masked store of AVX2 takes over 20 cycles on Zen.
template <class E, class V>
TL_INLINE void write_first(E* p, V v, i64 count) {
  constexpr int kHalf = kCountOf<V> / 2;
  if constexpr (kHalf == 1) {
    p[count - 1] = v[1];
    p[0] = v[0];
  } else {
#if (defined(TL_AVX512) || defined(TL_AVX2) || defined(TL_SSE2)) && !defined(__clang__)
    // g++ 12 crashes if it sees that it halves the bits of a float that is in every lane.
    if constexpr (sizeof(V) >= 16 && !kWide<V>) asm("" : "+v"(v));
#endif
    auto rest = low_half(v);
    if (count > kHalf) {
      write(p, rest);
      rest = high_half(v);
      p += kHalf;
      count -= kHalf;
    }
    write_first(p, rest, count);
  }
}

}  // namespace detail
}  // namespace tl
