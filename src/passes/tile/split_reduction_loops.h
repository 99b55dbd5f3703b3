#pragma once

#include "ir/program.h"
#include "passes/machine.h"

namespace tw {

/// Privatises the accumulators of a reduction loop, or of a scatter that accumulates. The iterations are cut into
/// independent parts, whose results are combined in a fixed order. The parts depend on shapes alone, never on threads.
/// Where the sizes may not repay them, the loop as it was is kept in a branch.
/// Needs: `find_independent_loops`.
///
/// Before, in the tile graph:
///     argument x: f32[1000000]
///     argument y: f32
///     for i < 1000000
///       block []
///         v: f32 = load x at [i]
///         store y <- v at [] by Max
/// After:
///     t0: f32[64] = declare
///     for part < 64 tiles independent
///       y2: f32 = declare
///       block []
///         t1: f32 = load y at []
///         store y2 <- t1 at []
///       let [15625 * part] as [first in 0..1000000]
///       let [15625 * part - first + 15625] as [count in 0..1000000]
///       for step < count tiles
///         let [first + step] as [i in 0..999999]
///         block []
///           v: f32 = load x at [i]
///           store y2 <- v at [] by Max
///       block []
///         t2: f32 = load y2 at []
///         store t0 <- t2 at [part]
///     t3: f32 = declare
///     block [64] reducing a0
///       t4: f32 = load t0 at [a0]
///       reduce_into t3 <- t4 at [] by Max
///     block []
///       t5: f32 = load t3 at []
///       store y <- t5 at []
void split_reduction_loops(Program& program, const Machine& machine);

}  // namespace tw
