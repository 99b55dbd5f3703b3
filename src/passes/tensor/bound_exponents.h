#pragma once

#include "ir/program.h"

namespace tw {

/// Marks an Exp whose input provably never exceeds zero, as a value less a maximum that includes it does not. Targets
/// have a shorter routine for that case.
/// Needs: the tensor graph.
///
/// Before, in the tensor graph:
///     argument x: f32[8]
///     v: f32[8] = load x at [a0]
///     row_max: f32[1] = reduce v Max over [0]
///     spread: f32[8] = remap row_max at [0]
///     shifted: f32[8] = sub v, spread
///     weights: f32[8] = exp shifted
/// After:
///     v: f32[8] = load x at [a0]
///     row_max: f32[1] = reduce v Max over [0]
///     spread: f32[8] = remap row_max at [0]
///     shifted: f32[8] = sub v, spread
///     weights: f32[8] = exp shifted below 0
void bound_exponents(Program& program);

}  // namespace tw
