#pragma once

#include "ir/program.h"
#include "passes/machine.h"

namespace tw {

/// Turns a loop that adds the matmuls of adjacent slices of K into one matmul.
///
/// Before, in the tile graph:
///     argument a: f32[m, 256]
///     argument b: f32[256, n]
///     argument c: f32[m, n]
///     for i < 4
///       block [m, n, 64] reducing a2
///         x: f32 = load a at [a0, a2 + 64 * i]
///         y: f32 = load b at [a2 + 64 * i, a1]
///         matmul_into c <- x, y at [a0, a1] adding
/// After:
///     block [m, n, 256] reducing a2
///       x: f32 = load a at [a0, a2]
///       y: f32 = load b at [a2, a1]
///       matmul_into c <- x, y at [a0, a1] adding
void merge_k_loops(Program& program, const Machine& machine);

}  // namespace tw
