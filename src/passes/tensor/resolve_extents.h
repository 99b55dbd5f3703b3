#pragma once

#include "ir/program.h"

namespace tw {

/// Shrinks every value to its valid extents, so that no later pass knows of valid shapes.
/// Leaves: the tensor graph. Extents that a loop or branch changes are kept in integer variables. A branch
/// that the extents rule out is gone, and has forced nothing into memory.
///
/// Before, in the recorded graph:
///     argument x: f32[n]
///     argument y: f32[8]
///     tile: f32[8] = remap x at [a0] valid [min(n, 8)]
///     twice: f32[8] = add tile, tile
///     store y <- twice at [a0]
/// After:
///     tile: f32[min(n, 8)] = load x at [a0]
///     twice: f32[min(n, 8)] = add tile, tile
///     store y <- twice at [a0]
void resolve_extents(Program& program);

}  // namespace tw
