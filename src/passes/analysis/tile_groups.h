// Which neighbouring blocks can share a loop over tiles.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "passes/analysis/dependence.h"

namespace tw {

/// What one round of tiling splits, outermost first. The first three are axes of a matmul, with whichever blocks can
/// follow it; the last is any axis of the other blocks.
enum class TileLevel : std::uint8_t { Batches, Rows, Columns, Vectors };

/// An op of the region being tiled.
struct TileItem {
  Op op;
  unsigned tiled = 0;  ///< The axes of a block that loops have already split.
};

struct TileGroup {
  struct Member {
    std::size_t position;
    int axis;
  };
  /// Blocks that may run a slice at a time, each along its own axis. The ops between them may all run first.
  std::vector<Member> members;
};

/// The largest group that starts with the first item. It is empty if that is no block, or has no axis to split.
TileGroup find_group(const Program& program, std::span<const TileItem> items, TileLevel level);

}  // namespace tw
