#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/program.h"

namespace tw {

/// A block lowered to loops and lanes, for targets that run a vector or a warp at a time.
struct LoopNest {
  struct Axis {
    Sym index;
    Sym extent;
    bool is_reduction = false;
  };

  std::vector<Axis> outer;           ///< The parallel axes, outermost first.
  std::vector<Axis> reduction_axes;  ///< Inside those.
  std::optional<Axis> across;        ///< Some loads are contiguous along this axis, and are transposed in registers.
  std::optional<Axis> lanes;         ///< Innermost. A block with at most one point has none.

  /// Over the axes' indices: the address of each access, without its indirect part, and each IndexValue's formula.
  std::unordered_map<const Op*, Sym> positions;

  /// From a point's axes to the indices of the loops.
  std::vector<Sym> point;

  /// How a position moves from one lane to the next, if it moves evenly.
  [[nodiscard]] std::optional<Sym> lane_step(const Op& op) const;
};

/// Sets the positions, from the point.
void locate_accesses(const Program& program, const Op& block, LoopNest& nest);

/// `lanes_axis` is a number from `vector_axis`, or -1 to give every axis a loop of its own.
LoopNest lower_to_loops(const Program& program, const Op& block, int lanes_axis);

}  // namespace tw
