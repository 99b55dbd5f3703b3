// Instructions that multiply groups of four bytes, or of two bf16, and add the products to 32-bit sums.
//
// Only some processors have them. tests/cpp/tilelib/emulated_instructions.h has a portable form of each.
#pragma once

#include "amx_permission.h"
#include "instructions.h"

namespace tl::gemm {

#if (defined(TL_AVX512) && defined(__AVX512VNNI__)) || (defined(TL_AVX2) && defined(__AVXVNNI__))
#define TL_BYTE_DOT 1

struct ByteDot {
  using Operand = i8;
  /// The instruction takes the bytes of a as unsigned, so they are packed with 128 added.
  static constexpr bool kBiased = true;

  /// Unlike vpdpbusds and vpmaddubsw, it does not saturate.
  static TL_INLINE Vec<i32> add_products(Vec<i32> a, Vec<i32> b, Vec<i32> sum) {
#ifdef TL_AVX512
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#endif
    return sum;
  }
};
#elif defined(TL_NEON) && defined(__ARM_FEATURE_DOTPROD)
#define TL_BYTE_DOT 1

struct ByteDot {
  using Operand = i8;
  static constexpr bool kBiased = false;

  static TL_INLINE Vec<i32> add_products(Vec<i32> a, Vec<i32> b, Vec<i32> sum) {
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }
};
#endif

#if defined(TL_AVX512) && defined(__AVX512BF16__)
#define TL_BF16_DOT 1

struct Bf16Dot {
  using Operand = bf16;
  static constexpr bool kBiased = false;

  /// Flushes subnormal operands and sums to zero.
  static TL_INLINE Vec<f32> add_products(Vec<i32> a, Vec<i32> b, Vec<f32> sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};
#endif

/// The same sums as vdpbf16ps, in the same order, but with subnormals, and on any processor.
struct WidenedBf16Dot {
  using Operand = bf16;
  static constexpr bool kBiased = false;

  static TL_INLINE Vec<f32> add_products(Vec<i32> a, Vec<i32> b, Vec<f32> sum) {
    sum = fma(as<Vec<f32>>(a & ~0xffff), as<Vec<f32>>(b & ~0xffff), sum);
    return fma(as<Vec<f32>>(a << 16), as<Vec<f32>>(b << 16), sum);
  }
};

// Clang 14 spells the macros without the inner underscore.
#if defined(TL_AVX512) && \
    ((defined(__AMX_INT8__) && defined(__AMX_BF16__)) || (defined(__AMXINT8__) && defined(__AMXBF16__)))
#define TL_AMX 1

/// The calling thread's eight tile registers, each 16 rows of 16 words, for as long as this lives. Pitches are in
/// words.
class Amx {
 public:
  static bool is_permitted() { return request_amx_permission(); }

  TL_INLINE Amx() {
    struct alignas(64) Configuration {
      u8 palette = 1;
      u8 unused[15] = {};
      u16 bytes_in_row[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      u8 rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration kConfiguration;
    asm volatile("ldtilecfg %0" : : "m"(kConfiguration));
  }
  Amx(const Amx&) = delete;
  Amx& operator=(const Amx&) = delete;
  /// Otherwise every switch of threads would save 8 KiB more.
  TL_INLINE ~Amx() { asm volatile("tilerelease"); }

  template <int kTile>
  TL_INLINE void clear() {
    asm volatile("tilezero %%tmm%c0" : : "n"(kTile));
  }

  template <int kTile>
  TL_INLINE void load(const void* p, i64 pitch) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(p), "r"(4 * pitch), "n"(kTile) : "memory");
  }

  template <int kTile>
  TL_INLINE void store(void* p, i64 pitch) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(p), "r"(4 * pitch), "n"(kTile) : "memory");
  }

  /// Flushes subnormal operands and sums to zero.
  template <class T, int kSum, int kA, int kB>
  TL_INLINE void add_products() {
    if constexpr (kSame<T, i8>) {
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSum), "n"(kA), "n"(kB));
    } else {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSum), "n"(kA), "n"(kB));
    }
  }
};
#endif

}  // namespace tl::gemm
