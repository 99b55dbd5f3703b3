#pragma once

#include "ir/program.h"
#include "passes/machine.h"

namespace tw {

/// Runs neighbouring blocks a few rows at a time, in one independent loop, and shrinks their temporaries to match.
/// Leaves: the tile graph.
///
/// Before, in the tile graph:
///     argument x: f32[4096, 256]
///     sums: f32[4096] = declare
///     block [4096, 256] reducing a1
///       v: f32 = load x at [a0, a1]
///       reduce_into sums <- v at [a0] by Sum
///     block [4096, 256]
///       sum: f32 = load sums at [a0]
///       store x <- sum at [a0, a1]
/// After:
///     sums: f32[4096] = declare
///     for tile < 512 tiles independent
///       sums2: f32[8] = declare
///       block [8, 256] reducing a1
///         v: f32 = load x at [a0 + 8 * tile, a1]
///         reduce_into sums2 <- v at [a0] by Sum
///       block [8, 256]
///         sum: f32 = load sums2 at [a0]
///         store x <- sum at [a0 + 8 * tile, a1]
void tile(Program& program, const Machine& machine);

/// Runs each matmul a tile at a time with the blocks that make its rows and use its results.
///
/// Before, in the tile graph:
///     argument a: f32[8192, 64]
///     argument b: f32[64, 64]
///     argument c: f32[8192, 64]
///     sums: f32[8192, 64] = declare
///     block [8192, 64, 64] reducing a2
///       x: f32 = load a at [a0, a2]
///       y: f32 = load b at [a2, a1]
///       matmul_into sums <- x, y at [a0, a1]
///     block [8192, 64]
///       sum: f32 = load sums at [a0, a1]
///       e: f32 = exp sum
///       store c <- e at [a0, a1]
/// After:
///     sums: f32[8192, 64] = declare
///     for tile < 64 tiles independent
///       sums2: f32[128, 64] = declare
///       block [128, 64, 64] reducing a2
///         x: f32 = load a at [a0 + 128 * tile, a2]
///         y: f32 = load b at [a2, a1]
///         matmul_into sums2 <- x, y at [a0, a1]
///       block [128, 64]
///         sum: f32 = load sums2 at [a0, a1]
///         e: f32 = exp sum
///         store c <- e at [a0 + 128 * tile, a1]
void tile_matmuls(Program& program, const Machine& machine);

}  // namespace tw
