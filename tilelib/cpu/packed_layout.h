// Reading a block of a packed matrix: a lane is a row of the panel, and a quad is four neighbouring codes of a row.
#pragma once

#include "memory.h"
#include "packed_matmul.h"

namespace tl {
namespace packed {

constexpr int kPanel = 16;
constexpr int kRun = 32;

using Bytes = Lanes<u8, TL_VECTOR_BYTES>;

constexpr i32 in_each_byte(int value) { return static_cast<i32>((value & 0xff) * 0x01010101U); }

/// Calls `body.operator()<i>()` for each i below kCount.
template <int kCount, class Body>
TL_INLINE void for_each_constant(const Body& body) {
  [&]<int... kIndices>(detail::Indices<kIndices...> /*all*/)
      TL_LAMBDA { (body.template operator()<kIndices>(), ...); }(detail::UpTo<kCount>{});
}

/// Each 16 bytes of the table are the same, and each index is below 16.
TL_INLINE Bytes look_up(Bytes table, Bytes indices) {
#if defined(TL_AVX512) || defined(TL_AVX2)
  asm("vpshufb %2, %1, %0" : "=v"(indices) : "v"(table), "v"(indices));
#elif defined(TL_NEON)
  asm("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(indices) : "w"(table), "w"(indices));
#else
#pragma GCC unroll 1
  for (int byte = 0; byte < TL_VECTOR_BYTES; ++byte) indices[byte] = table[indices[byte]];
#endif
  return indices;
}

}  // namespace packed

template <class T, int kGroup>
struct Factor {
  static constexpr int kLength = kGroup;
  /// For each element of a row.
  static constexpr int words(int block) { return block / kGroup * packed::kPanel * sizeof(T) / 4; }

  static TL_INLINE Vec<f32> at(const i32* words, int row, unsigned k) {
    return convert<f32>(load(reinterpret_cast<const T*>(words) + k / kGroup * packed::kPanel + row, All{}));
  }
};

template <>
struct Product<> {
  static constexpr int kShortest = packed::kRun;
  static constexpr int kLongest = packed::kRun;
  static constexpr int words(int /*block*/) { return 0; }
};

template <class First, class... Rest>
struct Product<First, Rest...> {
  using Others = Product<Rest...>;
  static constexpr int kShortest = First::kLength < Others::kShortest ? First::kLength : Others::kShortest;
  static constexpr int kLongest = First::kLength > Others::kLongest ? First::kLength : Others::kLongest;
  static constexpr int words(int block) { return First::words(block) + Others::words(block); }

  template <int kBlock>
  static TL_INLINE Vec<f32> at(const i32* words, int row, unsigned k) {
    Vec<f32> product = First::at(words, row, k);
    [[maybe_unused]] const i32* next = words + First::words(kBlock);
    ((product *= Rest::at(next, row, k), next += Rest::words(kBlock)), ...);
    return product;
  }
};

template <int kBits, int kZeroPoint, class Scale, class Offset, int... kTable>
struct Packing {
  static constexpr bool kHasOffset = !kSame<Offset, Product<>>;
  static constexpr int kBlock = Scale::kLongest > Offset::kLongest ? Scale::kLongest : Offset::kLongest;
  /// So many codes share all their factors: 16 or 32.
  static constexpr int kGroup = Scale::kShortest < Offset::kShortest ? Scale::kShortest : Offset::kShortest;
  static constexpr int kRunWords = kBits * packed::kPanel;
  static constexpr int kCodeWords = kBlock / packed::kRun * kRunWords;
  static constexpr int kWords = kCodeWords + Scale::words(kBlock) + Offset::words(kBlock);

  /// The least of what codes stand for if `sign` is 1, and the greatest if it is -1.
  static constexpr int extreme(int sign) {
    int found = sizeof...(kTable) > 0 ? sign * 128 : (sign > 0 ? 0 : (1 << kBits) - 1);
    ((found = sign * kTable < sign * found ? kTable : found), ...);
    return found;
  }
  /// What is added to make those fit an unsigned byte, or a signed one.
  static constexpr int bias(bool is_signed) { return is_signed ? (extreme(-1) > 127 ? -128 : 0) : -extreme(1); }
  static constexpr int kLargestUnsigned = extreme(-1) + bias(false);
  static constexpr int zero_point(bool is_signed) { return kZeroPoint + bias(is_signed); }

  /// Of the run that starts at these words, with the bias added.
  template <bool kIsSigned, int kQuad>
  static TL_INLINE Vec<i32> quad(const i32* run) {
    const Vec<i32> codes = plane<8, kQuad>(run) | plane<4, kQuad>(run) | plane<2, kQuad>(run) | plane<1, kQuad>(run);
    if constexpr (sizeof...(kTable) > 0) {
      constexpr int kEntries[] = {kTable + bias(kIsSigned)...};
      const auto table = generate<packed::Bytes>([&](i64 byte) TL_LAMBDA { return kEntries[byte % (1 << kBits)]; });
      return as<Vec<i32>>(packed::look_up(table, as<packed::Bytes>(codes)));
    } else {
      return codes ^ packed::in_each_byte(bias(kIsSigned));
    }
  }

  static TL_INLINE Vec<f32> scale(const i32* block, int row, unsigned k) {
    return Scale::template at<kBlock>(block + kCodeWords, row, k);
  }

  static TL_INLINE Vec<f32> offset(const i32* block, int row, unsigned k) {
    if constexpr (kHasOffset) {
      return Offset::template at<kBlock>(block + kCodeWords + Scale::words(kBlock), row, k);
    } else {
      return Vec<f32>{};
    }
  }

 private:
  template <int kWidth, int kQuad>
  static TL_INLINE Vec<i32> plane(const i32* run) {
    if constexpr ((kBits & kWidth) == 0) {
      return Vec<i32>{};
    } else {
      constexpr int kLow = kBits & -2 * kWidth;
      constexpr int kShift = kQuad * kWidth % 8 - kLow;
      const auto words = read<Vec<u32>>(run + (kLow + kQuad * kWidth / 8) * packed::kPanel);
      const Vec<u32> moved = words >> (kShift > 0 ? kShift : 0) << (kShift < 0 ? -kShift : 0);
      return as<Vec<i32>>(moved) & packed::in_each_byte(((1 << kWidth) - 1) << kLow);
    }
  }
};

}  // namespace tl
