// A thread's run of neighbouring elements, which moves 16 bytes at a time where it is whole and aligned.
#pragma once

#include "cuda/cta_groups.h"

namespace tl {

template <int kBytes>
struct alignas(kBytes) Chunk {
  u32 words[kBytes / 4];
};

template <class T, int kLength>
struct Pack {
  static constexpr int kBytes = kLength * sizeof(T);
  static constexpr int kChunkBytes = kBytes >= 16 ? 16 : kBytes >= 4 ? kBytes : 4;
  struct Chunks {
    Chunk<kChunkBytes> at[kBytes / kChunkBytes > 0 ? kBytes / kChunkBytes : 1];
  };

  T at[kLength];

  TL_INLINE static bool moves_whole(const T* place, int count) {
    return count == kLength && reinterpret_cast<u64>(place) % kChunkBytes == 0;
  }
};

/// Elements from `count` on are zeros.
template <int kLength, class T>
TL_INLINE Pack<T, kLength> load(const T* from, int count) {
  using Loaded = Pack<T, kLength>;
  if constexpr (Loaded::kBytes >= 4) {
    if (Loaded::moves_whole(from, count)) {
      typename Loaded::Chunks chunks;
      TL_UNROLL
      for (int at = 0; at < Loaded::kBytes / Loaded::kChunkBytes; ++at) {
        chunks.at[at] = gpu::load_aligned<Chunk<Loaded::kChunkBytes>>(from + at * Loaded::kChunkBytes / sizeof(T));
      }
      return same_bits<Loaded>(chunks);
    }
  }
  Loaded pack;
  TL_UNROLL
  for (int at = 0; at < kLength; ++at) pack.at[at] = at < count ? from[at] : T{};
  return pack;
}

template <class T, int kLength>
TL_INLINE void store(T* to, const Pack<T, kLength>& pack, int count) {
  using Stored = Pack<T, kLength>;
  if constexpr (Stored::kBytes >= 4) {
    if (Stored::moves_whole(to, count)) {
      const auto chunks = same_bits<typename Stored::Chunks>(pack);
      TL_UNROLL
      for (int at = 0; at < Stored::kBytes / Stored::kChunkBytes; ++at)
        gpu::store_aligned(to + at * Stored::kChunkBytes / sizeof(T), chunks.at[at]);
      return;
    }
  }
  TL_UNROLL
  for (int at = 0; at < kLength; ++at) {
    if (at < count) to[at] = pack.at[at];
  }
}

}  // namespace tl
