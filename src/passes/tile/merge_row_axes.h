#pragma once

#include "ir/program.h"

namespace tw {

/// Where several axes of a block count through the rows of a matmul, as they do behind a reshape, makes one axis of
/// them, so that the block can follow the matmul's tiles. The blocks and the temporaries around it follow suit. The
/// same goes for a single batch axis. Needs: the tile graph, before tiling.
///
/// Before, in the tile graph:
///     argument a: f32[32, 64]
///     argument b: f32[64, 64]
///     argument c: f32[4, 8, 64]
///     sums: f32[32, 64] = declare
///     block [32, 64, 64] reducing a2
///       x: f32 = load a at [a0, a2]
///       y: f32 = load b at [a2, a1]
///       matmul_into sums <- x, y at [a0, a1]
///     block [4, 8, 64]
///       sum: f32 = load sums at [8 * a0 + a1, a2]
///       e: f32 = exp sum
///       store c <- e at [a0, a1, a2]
/// After:
///     sums: f32[32, 64] = declare
///     block [32, 64, 64] reducing a2
///       x: f32 = load a at [a0, a2]
///       y: f32 = load b at [a2, a1]
///       matmul_into sums <- x, y at [a0, a1]
///     block [32, 64]
///       sum: f32 = load sums at [a0, a1]
///       e: f32 = exp sum
///       store c <- e at [floor_div(a0, 8), a0 - 8 * floor_div(a0, 8), a1]
void merge_row_axes(Program& program);

}  // namespace tw
