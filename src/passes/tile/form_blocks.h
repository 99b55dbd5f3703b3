#pragma once

#include "ir/program.h"

namespace tw {

/// Turns each store, and each value that must be in memory, into a block that computes it an element at a time.
/// Needs: `bufferize`. Leaves: no tensor work outside blocks.
///
/// Before, in the tensor graph:
///     argument x: f32[m, n]
///     argument y: f32[n, m]
///     v: f32[m, n] = load x at [a0, a1]
///     e: f32[m, n] = exp v
///     transposed: f32[n, m] = remap e at [a1, a0]
///     store y <- transposed at [a0, a1]
/// After:
///     block [n, m]
///       t0: f32 = load x at [a1, a0]
///       e: f32 = exp t0
///       store y <- e at [a0, a1]
void form_blocks(Program& program);

}  // namespace tw
