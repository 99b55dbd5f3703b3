#pragma once

#include "ir/program.h"

namespace tw {

/// Lets a matmul, reduction or scan write its destination itself, where a block only copied its result there. A matmul
/// can also add to it.
///
/// Before, in the tile graph:
///     argument x: f32[4, n]
///     argument y: f32[4]
///     sums: f32[4] = declare
///     block [4, n] reducing a1
///       v: f32 = load x at [a0, a1]
///       reduce_into sums <- v at [a0] by Sum
///     block [4]
///       w: f32 = load sums at [a0]
///       store y <- w at [a0]
/// After:
///     block [4, n] reducing a1
///       v: f32 = load x at [a0, a1]
///       reduce_into y <- v at [a0] by Sum
void forward_results(Program& program);

}  // namespace tw
