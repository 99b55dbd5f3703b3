#pragma once

#include "ir/program.h"

namespace tw {

/// A gather reads memory. Where it picks a few elements of an elementwise result, as cross-entropy does of the
/// log-probabilities, this gathers the operands instead, so that the result is computed for those elements only.
/// Needs: the tensor graph, after `resolve_extents`.
///
/// Before, in the tensor graph:
///     argument x: f32[4, 64]
///     argument targets: i32[4]
///     argument y: f32[4]
///     v: f32[4, 64] = load x at [a0, a1]
///     classes: i32[4] = load targets at [a0]
///     e: f32[4, 64] = exp v
///     picked: f32[4] = gather e, classes at [a0, 0] indirect [1]
///     store y <- picked at [a0]
/// After:
///     v: f32[4, 64] = load x at [a0, a1]
///     classes: i32[4] = load targets at [a0]
///     e: f32[4, 64] = exp v
///     t0: f32[4] = gather v, classes at [a0, 0] indirect [1]
///     t1: f32[4] = exp t0
///     picked: f32[4] = copy t1
///     store y <- picked at [a0]
void sink_gathers(Program& program);

}  // namespace tw
