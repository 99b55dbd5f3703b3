// How an access lies in memory as a matrix, and the tiles in which the cube unit multiplies.
#pragma once

#include <array>

#include "ir/program.h"
#include "targets/ascend/chip.h"

namespace tw::ascend {

/// The distance in memory between neighbours along an axis, if it is the same everywhere.
std::optional<Sym> stride_along(const Sym& address, int axis);

/// Whether it is certain that runs along one axis, which are contiguous, follow each other along another without
/// overlapping. One transfer can then move them all.
bool runs_lie_apart(const Tensor& tensor, std::span<const Sym> index, int along, int down);

/// Whether one transfer can move the plane of two axes of a block, in runs along the first.
bool moves_in_runs(const Program& program, const Op& access, const Shape& extents, int along, int down);

struct CubeTiles {
  /// The first of each pair is in L0, and the second, a multiple of it, is in L1.
  std::array<std::int64_t, 2> rows, k, columns;
  std::string obstacle;  ///< Why they are not the sizes that the user gave.
};

/// Needs: a legal matmul.
CubeTiles cube_tiles(const Program& program, const Op& block, const Chip& chip);

}  // namespace tw::ascend
