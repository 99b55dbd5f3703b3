#pragma once

#include "ir/program.h"

namespace tw {

/// Puts carried values in local tensors, and turns each Insert into a store. A chain of updates shares one tensor, so
/// `y = index_add(y, ...)` in a loop copies nothing.
/// Needs: the tensor graph. Leaves: nothing carried.
///
/// Before, in the tensor graph:
///     argument x: f32[n]
///     argument y: f32[8]
///     zero: f32[8] = constant 0
///     final: f32[8] = for i < n carrying acc = zero
///       element: f32 = load x at [i]
///       next: f32[8] = insert element, acc at [i - 8 * floor_div(i, 8)] by Sum
///       yield next
///     store y <- final at [a0]
/// After:
///     zero: f32[8] = constant 0
///     final: f32[8] = declare
///     store final <- zero at [a0]
///     for i < n
///       element: f32 = load x at [i]
///       store final <- element at [i - 8 * floor_div(i, 8)] by Sum
///     final2: f32[8] = load final at [a0]
///     store y <- final2 at [a0]
void bufferize(Program& program);

}  // namespace tw
