// Dot products of a packed matrix's quads and a row's signed bytes. All are exact, for any bytes.
#pragma once

#include "dot_instructions.h"
#include "packed_layout.h"

namespace tl::packed {

using Shorts = Lanes<i16, 2 * kLanes>;

/// Each lane's four bytes at once, by vpdpbusd or sdot.
template <class Instruction>
struct QuadDot {
  static constexpr bool kIsSigned = !Instruction::kBiased;

  template <int kLargest>
  struct Sum {
    Vec<i32> total;

    template <int kQuad>
    TL_INLINE void add(Vec<i32> weights, Vec<i32> x) {
      total = Instruction::add_products(weights, x, total);
    }
    [[nodiscard]] TL_INLINE Vec<i32> result() const { return total; }
  };
};

/// Two bytes at a time, in 16 bits. Sums stay that narrow for as many quads as cannot overflow them.
struct PairDot {
  static constexpr bool kIsSigned = false;

  /// It never saturates here.
  static TL_INLINE Shorts pair_products(Vec<i32> weights, Vec<i32> x) {
#if defined(TL_AVX512) || defined(TL_AVX2)
    Shorts sums;
    asm("vpmaddubsw %2, %1, %0" : "=v"(sums) : "v"(weights), "v"(x));
    return sums;
#else
    using Unsigned = Lanes<u16, 2 * kLanes>;
    const auto w = as<Unsigned>(weights);
    return as<Shorts>(w & 0xff) * (as<Shorts>(as<Unsigned>(x) << 8) >> 8) + as<Shorts>(w >> 8) * (as<Shorts>(x) >> 8);
#endif
  }

  template <i16 kFactor>
  static TL_INLINE Vec<i32> widened(Shorts sums) {
#if defined(TL_AVX512) || defined(TL_AVX2)
    Vec<i32> wide;
    asm("vpmaddwd %2, %1, %0" : "=v"(wide) : "v"(sums), "vm"(filled<Shorts>(kFactor)));
    return wide;
#else
    return ((as<Vec<i32> >(as<Vec<u32> >(sums) << 16) >> 16) + (as<Vec<i32> >(sums) >> 16)) * kFactor;
#endif
  }

  template <int kLargest>
  struct Sum {
    /// A weight of more than 7 bits goes as two nibbles.
    static constexpr bool kSplits = kLargest > 127;
    static constexpr int kNarrowQuads = kSplits ? 8 : 127 / (kLargest > 0 ? kLargest : 1);

    Vec<i32> total;
    Shorts low = {};
    Shorts high = {};

    template <int kQuad>
    TL_INLINE void add(Vec<i32> weights, Vec<i32> x) {
      if constexpr (kQuad > 0 && kQuad % kNarrowQuads == 0) {
        total = result();
        low = Shorts{};
      }
      low += pair_products(kSplits ? weights & in_each_byte(15) : weights, x);
      if constexpr (kSplits) high += pair_products(weights >> 4 & in_each_byte(15), x);
#if defined(TL_AVX512) || defined(TL_AVX2)
      asm("" : "+v"(low));  // Or g++ adds them as a tree, and spills.
#endif
    }
    [[nodiscard]] TL_INLINE Vec<i32> result() const {
      return kSplits ? total + widened<1>(low) + widened<16>(high) : total + widened<1>(low);
    }
  };
};

#ifdef TL_BYTE_DOT
using NativeDot = QuadDot<gemm::ByteDot>;
#else
using NativeDot = PairDot;
#endif

}  // namespace tl::packed
