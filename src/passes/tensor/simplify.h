#pragma once

#include "ir/program.h"

namespace tw {

/// Folds constants, and removes repeated ops, casts that change nothing, checks that hold, control flow that is decided
/// and values that are carried unchanged. No result changes: see folding.h.
/// Needs: the tensor graph.
///
/// Before, in the tensor graph:
///     argument x: f32[8]
///     v: f32[8] = load x at [a0]
///     two: f32[8] = constant 2
///     four: f32[8] = add two, two
///     quarter: f32[8] = div v, four
///     store x <- quarter at [a0]
/// After:
///     v: f32[8] = load x at [a0]
///     two: f32[8] = constant 2
///     four: f32[8] = constant 4
///     t0: f32[8] = constant 0.25
///     quarter: f32[8] = mul v, t0
///     store x <- quarter at [a0]
void simplify(Program& program);

}  // namespace tw
