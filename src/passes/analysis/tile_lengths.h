// How large tiles are. They depend on shapes and layouts, never on threads.
#pragma once

#include <span>

#include "passes/analysis/tile_groups.h"
#include "passes/machine.h"

namespace tw {

/// A block of a group, with the axis that the group's loop splits.
struct TileRow {
  TileItem item;
  int axis;

  [[nodiscard]] const Shape& extents() const { return item.op.as<Domain>().extents; }
};

struct TileLength {
  Sym most;           ///< Positions of the split axis. At least 1.
  bool even = false;  ///< Whether tiles are to be shortened until they are about equal.
};

TileLength tile_length(const Program& program, const Machine& machine, std::span<const TileRow> rows, const Sym& total,
                       TileLevel level);

}  // namespace tw
