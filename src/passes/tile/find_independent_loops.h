#pragma once

#include "ir/program.h"

namespace tw {

/// Marks the loops whose iterations provably touch nothing that another writes.
///
/// Before, in the tile graph:
///     argument y: f32[n, 8]
///     for i < n
///       block [8]
///         zero: f32 = constant 0
///         store y <- zero at [i, a0]
/// After:
///     for i < n independent
///       block [8]
///         zero: f32 = constant 0
///         store y <- zero at [i, a0]
void find_independent_loops(Program& program);

}  // namespace tw
