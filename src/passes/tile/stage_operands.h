#pragma once

#include "ir/program.h"

namespace tw {

/// Where a matmul computes its right operand, does so in panels that stay in the cache or, for one row, in registers.
/// Leaves: every operand of a matmul a load.
///
/// Before, in the tile graph:
///     argument a: f32[1, 512]
///     argument b: f32[512, 512]
///     argument c: f32[1, 512]
///     block [1, 512, 512] reducing a2
///       x: f32 = load a at [a0, a2]
///       y: f32 = load b at [a1, a2]
///       size: f32 = abs y
///       matmul_into c <- x, size at [a0, a1]
/// After:
///     block [1, 512, 512] reducing a2
///       x: f32 = load a at [a0, a2]
///       y: f32 = load b at [a1, a2]
///       size: f32 = abs y
///       t0: f32 = mul x, size
///       reduce_into c <- t0 at [a0, a1] by Sum
void stage_operands(Program& program);

}  // namespace tw
