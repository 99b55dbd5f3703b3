// Portable forms of the instructions in tilelib/cpu/dot_instructions.h, written from the processors' manuals. With them
// the packing and the drivers run on any host, at any vector width. They flush subnormals as the instructions do.
#pragma once

#include "cpu/vector.h"

namespace tl::emulated {

inline f32 flushed(f32 x) { return __builtin_fabsf(x) < 0x1p-126F ? __builtin_copysignf(0, x) : x; }

/// Element `index` of a word.
template <class T>
auto part(i32 word, int index) {
  if constexpr (kSame<T, bf16>) {
    return flushed(as<f32>(static_cast<u32>(word) >> (16 * index) << 16));
  } else {
    return static_cast<T>(word >> (8 * index));
  }
}

/// A product of two bf16 is exact in a double, and too short for the second rounding to matter.
inline f32 add_bf16_product(i32 a, i32 b, int index, f32 sum) {
  return flushed(static_cast<f32>(f64{part<bf16>(a, index)} * part<bf16>(b, index) + sum));
}

template <class A>
i32 add_byte_products(i32 a, i32 b, i32 sum) {
  for (int index = 0; index < 4; ++index) sum += part<A>(a, index) * part<i8>(b, index);
  return sum;
}

/// vpdpbusd if A is u8, and sdot if it is i8.
template <class A>
struct ByteDot {
  using Operand = i8;
  static constexpr bool kBiased = kSame<A, u8>;

  __attribute__((noinline)) static Vec<i32> add_products(Vec<i32> a, Vec<i32> b, Vec<i32> sum) {
    for (int lane = 0; lane < kLanes; ++lane) sum[lane] = add_byte_products<A>(a[lane], b[lane], sum[lane]);
    return sum;
  }
};

/// vdpbf16ps, which adds the odd product first.
struct Bf16Dot {
  using Operand = bf16;
  static constexpr bool kBiased = false;

  __attribute__((noinline)) static Vec<f32> add_products(Vec<i32> a, Vec<i32> b, Vec<f32> sum) {
    for (int lane = 0; lane < kLanes; ++lane) {
      sum[lane] = add_bf16_product(a[lane], b[lane], 0, add_bf16_product(a[lane], b[lane], 1, flushed(sum[lane])));
    }
    return sum;
  }
};

class Amx {
 public:
  static bool is_permitted() { return true; }

  template <int kTile>
  void clear() {
    __builtin_memset(tiles_[kTile], 0, sizeof(Tile));
  }

  template <int kTile>
  void load(const void* p, i64 pitch) {
    for (int row = 0; row < 16; ++row)
      __builtin_memcpy(tiles_[kTile][row], static_cast<const i32*>(p) + row * pitch, 64);
  }

  template <int kTile>
  void store(void* p, i64 pitch) {
    for (int row = 0; row < 16; ++row) __builtin_memcpy(static_cast<i32*>(p) + row * pitch, tiles_[kTile][row], 64);
  }

  template <class T, int kSum, int kA, int kB>
  void add_products() {
    static_assert(kSum != kA && kSum != kB && kA != kB, "the processor would refuse it");
    multiply<T>(tiles_[kSum], tiles_[kA], tiles_[kB]);
  }

 private:
  using Tile = i32[16][16];

  /// tdpbssd or tdpbf16ps. The latter sums the even and the odd products apart.
  template <class T>
  __attribute__((noinline)) static void multiply(Tile& sums, const Tile& a, const Tile& b) {
    for (int i = 0; i < 16; ++i) {
      for (int j = 0; j < 16; ++j) {
        if constexpr (kSame<T, i8>) {
          for (int l = 0; l < 16; ++l) sums[i][j] = add_byte_products<i8>(a[i][l], b[l][j], sums[i][j]);
        } else {
          f32 halves[2] = {};
          for (int l = 0; l < 32; ++l) halves[l % 2] = add_bf16_product(a[i][l / 2], b[l / 2][j], l % 2, halves[l % 2]);
          sums[i][j] = as<i32>(flushed(flushed(as<f32>(sums[i][j])) + flushed(halves[0] + halves[1])));
        }
      }
    }
  }

  Tile tiles_[8] = {};
};

}  // namespace tl::emulated
