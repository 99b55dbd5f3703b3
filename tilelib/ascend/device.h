// What an emitted Ascend kernel includes: short names for PTO-ISA's types, and the scalar work of scheduling and
// failing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <pto/pto-inst.hpp>

#include "selection.h"
#include "status.h"

namespace tl::npu {

using namespace pto;

template <class T, int kRows, int kColumns>
using Vec = Tile<TileType::Vec, T, kRows, kColumns, BLayout::RowMajor, DYNAMIC, DYNAMIC>;
template <class T, int kRows>
using Column = Tile<TileType::Vec, T, kRows, 1, BLayout::ColMajor, DYNAMIC, 1>;
template <class T, int kRows, int kColumns>
using WholeVec = Tile<TileType::Vec, T, kRows, kColumns>;
template <class T, int kRows>
using WholeColumn = Tile<TileType::Vec, T, kRows, 1, BLayout::ColMajor>;
template <class T, int kRows, int kColumns>
using MatNz = Tile<TileType::Mat, T, kRows, kColumns, BLayout::ColMajor, DYNAMIC, DYNAMIC, SLayout::RowMajor, 512>;
template <class T, int kRows, int kColumns>
using MatZn = Tile<TileType::Mat, T, kRows, kColumns, BLayout::RowMajor, DYNAMIC, DYNAMIC, SLayout::ColMajor, 512>;
// The multiply instruction packs boxes by the valid sizes, and only compact tiles are filled and stored that way.
template <class T, int kRows, int kColumns>
using Left = TileLeftCompact<T, kRows, kColumns, DYNAMIC, DYNAMIC>;
template <class T, int kRows, int kColumns>
using Right = TileRightCompact<T, kRows, kColumns, DYNAMIC, DYNAMIC>;
template <class T, int kRows, int kColumns>
using Acc = TileAccCompact<T, kRows, kColumns, DYNAMIC, DYNAMIC>;

using MatrixShape = Shape<1, 1, 1, DYNAMIC, DYNAMIC>;
template <class T>
using ByRows = GlobalTensor<T, MatrixShape, Stride<1, 1, 1, DYNAMIC, 1>>;
template <class T>
using ByColumns = GlobalTensor<T, MatrixShape, Stride<1, 1, 1, 1, DYNAMIC>, Layout::DN>;

// One row or column has no pitch of its own, so it gets the least that is legal.

template <class T>
TL_DEVICE ByRows<T> by_rows(__gm__ T* first, int rows, int columns, i64 pitch = 0) {
  return ByRows<T>(first, {rows, columns}, {static_cast<int>(rows > 1 ? pitch : columns)});
}
template <class T>
TL_DEVICE ByColumns<T> by_columns(__gm__ T* first, int rows, int columns, i64 pitch) {
  return ByColumns<T>(first, {rows, columns}, {static_cast<int>(columns > 1 ? pitch : rows)});
}

/// Whether one transfer can move rows that are this far apart.
TL_DEVICE bool is_legal_pitch(i64 pitch, i64 columns) { return columns <= pitch && pitch <= INT32_MAX; }

/// Keeps stores that may collide in order. One waits only if it falls among those since the last wait.
class OrderedStores {
 public:
  /// Returns `first`.
  AICORE i64 admit(i64 first, i64 count) {
    if (first < end_ && begin_ < first + count) {
      pipe_barrier(PIPE_MTE3);
      begin_ = INT64_MAX;
      end_ = INT64_MIN;
    }
    begin_ = min(begin_, first);
    end_ = max(end_, first + count);
    return first;
  }

 private:
  i64 begin_ = INT64_MAX, end_ = INT64_MIN;
};

/// An element of global memory that the kernel never writes, as a `T` of the same size.
template <class T, class Stored>
TL_DEVICE T read(__gm__ Stored* address) {
#ifdef TL_SIMULATOR
  return tl::sim::read<T>(address);
#else
  return *reinterpret_cast<__gm__ T*>(address);
#endif
}

// PTO-ISA's own host build has no cache, and spells these calls otherwise.
#if defined(TL_SIMULATOR) || !defined(__CPU_SIM)
#define TL_HAS_SCALAR_CACHE
#endif

/// Any other. The scalar unit's cache may hold an older copy.
template <class T, class Stored>
TL_DEVICE T read_afresh(__gm__ Stored* address) {
#ifdef TL_HAS_SCALAR_CACHE
  dcci(address, SINGLE_CACHE_LINE);
#endif
  return read<T>(address);
}

/// A scalar store that other cores and the host can see, since no barrier flushes the cache.
TL_DEVICE void publish(__gm__ i64* address, i64 value) {
#ifdef TL_SIMULATOR
  tl::sim::write(address, value);
#else
  *address = value;
#endif
#ifdef TL_HAS_SCALAR_CACHE
  dcci(address, SINGLE_CACHE_LINE);
  dsb(DSB_DDR);
#endif
}

template <class T>
TL_DEVICE __gm__ T* part_of(__gm__ std::uint8_t* workspace, i64 offset) {
  return reinterpret_cast<__gm__ T*>(workspace + offset);
}

/// A member's first iteration. They are given out round-robin, going on from the `tasks` of all earlier loops.
TL_DEVICE i64 first_iteration(i64 member, i64 members, i64 tasks) {
  return (member + members - tasks % members) % members;
}

/// A pipelined loop takes `depth` more steps than turns, for its last iteration to drain.
TL_DEVICE i64 count_steps(i64 turns, i64 depth) { return turns > 0 ? turns + depth : 0; }
TL_DEVICE bool is_turn(i64 turn, i64 turns) { return 0 <= turn && turn < turns; }

/// Each of two buffers has a flag of its own.
TL_DEVICE auto event(int slot) { return slot == 0 ? EVENT_ID0 : EVENT_ID1; }

/// For ffts_cross_core_sync: a signal between a cube core and its two vector cores.
TL_DEVICE std::uint64_t within_group(int id) { return 1 | (2 << 4) | (id << 8); }

/// Flag 0 is the chip's, and those of the core groups follow.
TL_DEVICE __gm__ i64* failure_flag(__gm__ std::uint8_t* workspace, i64 number) {
  return part_of<i64>(workspace, 0) + number * kStatusLine;
}

template <class... Values>
TL_DEVICE void record_failure(__gm__ i64* records, i64 ticket, i64 core, Values... position_message_and_values) {
  __gm__ i64* word = records + core * kStatusLine;
  if (read_afresh<i64>(word) != 0) return;
  publish(word, ticket);
  (publish(++word, static_cast<i64>(position_message_and_values)), ...);
}

}  // namespace tl::npu
