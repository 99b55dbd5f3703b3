// Which neighbouring blocks can share a loop over tiles.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "passes/analysis/dependence.h"

namespace tw {

/// What one round of tiling splits, outermost first. The first three are axes of a matmul, with whichever blocks can
/// follow it. The last two are any axis of the other blocks, and in `Sums` one of them sums along it.
enum class TileLevel : std::uint8_t { Batches, Rows, Columns, Sums, Vectors };

inline bool splits_matmuls(TileLevel level) { return level < TileLevel::Sums; }

/// An op of the region being tiled.
struct TileItem {
  Op op;
  unsigned tiled = 0;             ///< The axes of a block that loops have already split.
  bool may_sum_by_tiles = false;  ///< Whether its reduction axes may be split too.
};

struct TileGroup {
  struct Member {
    std::size_t position;
    int axis;
  };
  /// Blocks that may run a slice at a time, each along its own axis. The other ops between them may run first.
  std::vector<Member> members;
  /// The positions of those that must run afterwards instead.
  std::vector<std::size_t> deferred;
};

/// The largest group that starts with the first item. It is empty if that is no block, or has no axis to split.
TileGroup find_group(const Program& program, std::span<const TileItem> items, TileLevel level);

}  // namespace tw
