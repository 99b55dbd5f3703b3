// Who runs what. A team is some blocks of the grid. All its threads run the scalar part, and they share the rest.
#pragma once

#include "cuda/arithmetic.h"

namespace tl {

template <int kCount>
struct Words {
  i64 at[kCount];
};

/// A team of one block, which can keep its tiles in shared memory.
struct Alone {
  static constexpr int rank = 0;
  static constexpr int size = 1;
  int leader;

  TL_INLINE static void sync() { gpu::sync_threads(); }
  TL_INLINE static bool agree(bool succeeded) { return gpu::all_threads(succeeded); }
};

/// Returns whether every block has succeeded. One thread of each calls it.
TL_OUTLINED inline bool meet(gpu::Barrier* barrier, unsigned blocks, bool succeeded) {
  constexpr unsigned kFailure = 1U << 16;
  // The low bit of `rounds` tells how the last round went.
  volatile unsigned& rounds = barrier->rounds;
  const unsigned before = rounds;
  const unsigned own = succeeded ? 1 : 1 + kFailure;
  gpu::fence();
  const unsigned arrivals = gpu::atomic_add(&barrier->arrivals, own) + own;
  if (arrivals % kFailure == blocks) {
    gpu::atomic_exchange(&barrier->arrivals, 0);
    gpu::fence();
    rounds = (before | 1) + (arrivals >= kFailure ? 2 : 1);
  }
  unsigned after = rounds;
  for (; after == before; after = rounds) gpu::pause();
  gpu::fence();
  return after % 2 == 0;
}

/// The blocks `leader + rank * stride`. `leader` is less than the product of the trips of the loops around it.
struct Team {
  int rank, size, leader, stride;
  gpu::Barrier* barriers;  ///< One for each block, for the teams at this depth.

  TL_INLINE void sync() const { static_cast<void>(agree(true)); }
  /// A barrier, which also tells each thread whether all have succeeded.
  [[nodiscard]] TL_INLINE bool agree(bool succeeded) const {
    succeeded = gpu::all_threads(succeeded);
    if (size == 1) return succeeded;
    return gpu::all_threads(gpu::thread_index() != 0 || meet(barriers + leader, size, succeeded));
  }
};

TL_INLINE Team whole_grid(i64 barriers) {
  return {gpu::block_index(), gpu::block_count(), 0, 1, reinterpret_cast<gpu::Barrier*>(barriers)};
}

/// One block's iterations of an independent loop, and the team that it runs them in.
template <class Part>
struct Share {
  i64 first, step;
  Part team;
};

TL_INLINE Share<Alone> share_singly(const Team& team) {
  return {team.rank, team.size, {team.leader + team.rank * team.stride}};
}

/// With fewer iterations than blocks, each iteration gets several.
TL_INLINE Share<Team> share(const Team& team, i64 trips) {
  const int parts = trips <= 0 || trips >= team.size ? team.size : static_cast<int>(trips);
  const int part = team.rank % parts;
  return {part,
          parts,
          {team.rank / parts, (team.size - part + parts - 1) / parts, team.leader + part * team.stride,
           team.stride * parts, team.barriers + gpu::block_count()}};
}

template <class AnyTeam>
TL_INLINE i64 thread_in(const AnyTeam& team) {
  return i64{team.rank} * gpu::kThreads + gpu::thread_index();
}
template <class AnyTeam>
TL_INLINE i64 threads_in(const AnyTeam& team) {
  return i64{team.size} * gpu::kThreads;
}

/// Takes the fastest coordinate off a position.
TL_INLINE i64 peel(i64& position, i64 extent) {
  const i64 rest = floor_div(position, extent);
  const i64 coordinate = position - rest * extent;
  position = rest;
  return coordinate;
}

/// Reports a failed check, unless an earlier one has been. The first `kOrder` numbers say where it comes in the
/// program's order, and the others are for its message.
template <int kOrder, class... Numbers>
TL_OUTLINED void report(i64 address, i64 kernel, i64 message, Numbers... numbers) {
  volatile gpu::Mailbox& box = *reinterpret_cast<gpu::Mailbox*>(address);
  auto* lock = const_cast<unsigned*>(&box.lock);
  while (gpu::atomic_exchange(lock, 1) != 0) gpu::pause();
  gpu::fence_for_host();
  int at = 0;
  int comparison = box.is_full != 0 ? 0 : -1;
  ((comparison = comparison != 0 || at >= kOrder || numbers == box.order[at] ? comparison
                 : numbers < box.order[at]                                   ? -1
                                                                             : 1,
    ++at),
   ...);
  if (comparison < 0) {
    at = 0;
    for (int slot = 0; slot < gpu::Mailbox::kValues; ++slot) box.values[slot] = 0;
    (((at < kOrder ? box.order[at] : box.values[at - kOrder]) = numbers, ++at), ...);
    box.kernel = kernel;
    box.message = message;
    box.is_full = 1;
  }
  gpu::fence_for_host();
  gpu::atomic_exchange(lock, 0);
}

}  // namespace tl
