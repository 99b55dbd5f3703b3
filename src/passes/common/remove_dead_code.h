#pragma once

#include "ir/program.h"

namespace tw {

/// Removes whatever reaches neither a parameter nor a check. Runs at any stage after the recorded one.
///
/// Before, in the tensor graph:
///     argument x: f32[8]
///     v: f32[8] = load x at [a0]
///     unused: f32[8] = exp v
///     negative: f32[8] = neg v
///     store x <- negative at [a0]
/// After:
///     v: f32[8] = load x at [a0]
///     negative: f32[8] = neg v
///     store x <- negative at [a0]
void remove_dead_code(Program& program);

/// The same, for a tensor graph that repeats the work of one that has run. A check stays only in a region that is
/// needed for something else, and a store only if something needed may read it later.
void remove_dead_recomputation(Program& program);

}  // namespace tw
