#pragma once

#include "ir/program.h"

namespace tw {

/// Lets a store to a 16-bit float do the rounding of the cast before it.
///
/// Before, in the block graph:
///     argument x: f32[8]
///     argument y: bf16[8]
///     block [8]
///       v: f32 = load x at [a0]
///       narrow: bf16 = cast v
///       store y <- narrow at [a0]
/// After:
///     block [8]
///       v: f32 = load x at [a0]
///       store y <- v at [a0]
void fold_roundings(Program& program);

}  // namespace tw
