#pragma once

#include "ir/program.h"

namespace tw {

/// Takes out of a loop the valid extents that it carries, if they settle in the first iteration and a reduction loop is
/// then left. `acc = acc + part` carries them wherever `part` is a ragged tile.
///
/// Before, in the tile graph:
///     argument x: f32[9, n]
///     argument y: f32[8]
///     extent: i64 = declare
///     block []
///       whole: i64 = index_value 8
///       store extent <- whole at []
///     for i < 9
///       read_scalar extent as [valid in 0..8]
///       block [min(valid, n)]
///         v: f32 = load x at [i, a0]
///         store y <- v at [a0] by Sum
///       block []
///         next: i64 = index_value min(valid, n)
///         store extent <- next at []
/// After:
///     for i < 9
///       block [min(n, 8)]
///         v: f32 = load x at [i, a0]
///         store y <- v at [a0] by Sum
void hoist_extents(Program& program);

}  // namespace tw
