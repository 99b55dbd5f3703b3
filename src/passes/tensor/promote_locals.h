#pragma once

#include "ir/program.h"

namespace tw {

/// Turns the local tensors that loops and branches assign into values that those take and yield, as mem2reg does. A
/// store to a part becomes an Insert. A tensor that is only filled a slice at a time stays memory.
/// Needs: the tensor graph.
///
/// Before, in the tensor graph:
///     argument x: f32[n, 8]
///     argument y: f32[8]
///     acc: f32[8] = declare
///     zero: f32[8] = constant 0
///     store acc <- zero at [a0]
///     for i < n
///       old: f32[8] = load acc at [a0]
///       row: f32[8] = load x at [i, a0]
///       sum: f32[8] = add old, row
///       store acc <- sum at [a0]
///     final: f32[8] = load acc at [a0]
///     store y <- final at [a0]
/// After:
///     acc: f32[8] = empty
///     zero: f32[8] = constant 0
///     acc2: f32[8] = for i < n carrying acc3 = zero
///       row: f32[8] = load x at [i, a0]
///       sum: f32[8] = add acc3, row
///       yield sum
///     store y <- acc2 at [a0]
void promote_locals(Program& program);

}  // namespace tw
