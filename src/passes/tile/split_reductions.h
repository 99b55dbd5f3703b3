#pragma once

#include "ir/program.h"
#include "passes/machine.h"

namespace tw {

/// Whether the op is a reduction whose other axes, if tiled, would leave the workers idle or cut contiguous rows short.
bool is_long_reduction(const Program& program, const Op& block, const Machine& machine);

/// Splits long reductions with few results into independent parts. The parts depend on the shape alone.
///
/// Before, in the tile graph:
///     argument x: f32[131072]
///     argument y: f32
///     block [131072] reducing a0
///       v: f32 = load x at [a0]
///       reduce_into y <- v at [] by Sum
/// After:
///     t0: f32[8] = declare
///     for part < 8 tiles independent
///       block [16384] reducing a0
///         v: f32 = load x at [a0 + 16384 * part]
///         reduce_into t0 <- v at [part] by Sum
///     block [8] reducing a0
///       t1: f32 = load t0 at [a0]
///       reduce_into y <- t1 at [] by Sum
void split_reductions(Program& program, const Machine& machine);

}  // namespace tw
