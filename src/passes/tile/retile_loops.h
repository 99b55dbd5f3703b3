#pragma once

#include "ir/program.h"
#include "passes/machine.h"

namespace tw {

/// Merges the iterations of an independent loop over adjacent windows, where each is too small to be efficient.
///
/// Before, in the tile graph:
///     argument y: f32[4096]
///     for i < 1024 independent
///       block [4]
///         zero: f32 = constant 0
///         store y <- zero at [a0 + 4 * i]
/// After:
///     for i < 4 independent
///       block [1024]
///         zero: f32 = constant 0
///         store y <- zero at [a0 + 1024 * i]
void retile_loops(Program& program, const Machine& machine);

}  // namespace tw
