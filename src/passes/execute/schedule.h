#pragma once

#include "ir/program.h"
#include "passes/machine.h"

namespace tw {

/// Chooses the loops to offer to the workers, and estimates their work.
///
/// Before, in the block graph:
///     argument y: f32[n, 256]
///     for i < n independent
///       block [256]
///         zero: f32 = constant 0
///         store y <- zero at [i, a0]
/// After:
///     for i < n parallel, work 256 ways 1
///       block [256]
///         zero: f32 = constant 0
///         store y <- zero at [i, a0]
void schedule(Program& program, const Machine& machine);

}  // namespace tw
