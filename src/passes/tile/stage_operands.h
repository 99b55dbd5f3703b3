#pragma once

#include "ir/program.h"
#include "passes/machine.h"

namespace tw {

/// Where a matmul computes its right operand, does so in panels that stay in the cache or, for a few rows, in
/// registers. Leaves: every operand of a matmul a load, but for the right one of a few rows, where that is computed
/// along K.
///
/// Before, in the tile graph:
///     argument a: f32[1, 512]
///     argument b: f32[512, 512]
///     argument c: f32[1, 512]
///     block [1, 512, 512] reducing a2
///       x: f32 = load a at [a0, a2]
///       y: f32 = load b at [a2, a1]
///       size: f32 = abs y
///       matmul_into c <- x, size at [a0, a1]
/// After:
///     block [1, 512, 512] reducing a2
///       x: f32 = load a at [a0, a2]
///       y: f32 = load b at [a2, a1]
///       size: f32 = abs y
///       t0: f32 = mul x, size
///       reduce_into c <- t0 at [a0, a1] by Sum
void stage_operands(Program& program, const Machine& machine);

}  // namespace tw
