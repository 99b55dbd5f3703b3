#pragma once

#include "ir/program.h"

namespace tw {

/// Replaces each packed matmul by its decomposition, for a target that has no engine for it.
/// Needs: the tensor graph.
///
/// Before, in the tensor graph:
///     argument x: f32[1, 32]
///     argument w: i32[1, 1, 32]
///     a: f32[1, 32] = load x at [a0, a1]
///     b: i32[1, 1, 32] = load w at [a0, a1, a2]
///     plain: f32[1, 16] = constant 0
///     c: f32[1, 16] = packed_matmul a, b, plain bits 1 zero 0 scale [f32 per 32]
/// After:
///     a: f32[1, 32] = load x at [a0, a1]
///     b: i32[1, 1, 32] = load w at [a0, a1, a2]
///     plain: f32[1, 16] = constant 0
///     c: f32[1, 16] = copy plain
void decompose(Program& program);

/// The opposite choice.
///
/// Before, in the tensor graph:
///     argument x: f32[1, 32]
///     argument w: i32[1, 1, 32]
///     a: f32[1, 32] = load x at [a0, a1]
///     b: i32[1, 1, 32] = load w at [a0, a1, a2]
///     plain: f32[1, 16] = constant 0
///     c: f32[1, 16] = packed_matmul a, b, plain bits 1 zero 0 table [-1, 1] scale [f16 per 32] offset [i8 per 16]
/// After:
///     a: f32[1, 32] = load x at [a0, a1]
///     b: i32[1, 1, 32] = load w at [a0, a1, a2]
///     plain: f32[1, 16] = constant 0
///     c: f32[1, 16] = packed_matmul a, b bits 1 zero 0 table [-1, 1] scale [f16 per 32] offset [i8 per 16]
void drop_decompositions(Program& program);

}  // namespace tw
