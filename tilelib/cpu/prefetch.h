// Asking for memory before it is needed. The addresses may lie outside their tensors.
#pragma once

#include "vector.h"

namespace tl {

constexpr i64 kCacheLine = 64;

template <class T>
TL_INLINE void prefetch_element(const T* tensor, i64 offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<u64>(tensor) + offset * sizeof(T)));
}

template <int kCount, class T>
TL_INLINE void prefetch_run(const T* tensor, i64 offset) {
#pragma GCC unroll 4
  for (i64 done = 0; done < kCount; done += kCacheLine / sizeof(T)) prefetch_element(tensor, offset + done);
}

/// For the vector at `position` of a loop over lanes: once for each cache line, as far as unrolling shows which those
/// are.
template <int kUnroll, class T>
TL_INLINE void prefetch(const T* tensor, i64 offset, i64 position) {
  if ((position & (min(kCacheLine / sizeof(T), i64{kUnroll} * kLanes) - 1)) == 0) prefetch_element(tensor, offset);
}

/// For the rows that the next of `left` indices pick. The hardware follows a long row once it has seen the start.
template <class T, class Index>
TL_INLINE void prefetch_rows(const T* table, i64 first, i64 row_stride, i64 width, const Index* indices,
                             i64 index_stride, bool starts, i64 left) {
  constexpr i64 kAhead = 16;
  constexpr i64 kLineElements = kCacheLine / sizeof(T);
  width = (width + kLanes - 1) & -kLanes;  // A masked load waits even for the lanes that it leaves out.
  const i64 reach = min(width + kLineElements - 1, 8 * kLineElements);
  for (i64 ahead = starts ? 0 : kAhead; ahead <= min(kAhead, left - 1); ++ahead) {
    const i64 start = first + static_cast<i64>(indices[ahead * index_stride]) * row_stride;
#pragma GCC unroll 8
    for (i64 column = 0; column < reach; column += kLineElements)
      prefetch_element(table, start + min(column, width - 1));
  }
}

}  // namespace tl
