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

/// Lets long sums down the rows share a loop with the blocks that work on those rows, so that memory is read once. Each
/// part adds its tiles in order, and then the parts are added. Both depend on shapes alone, never on threads.
/// Needs: blocks that have not been fused.
///
/// Before, in the tile graph:
///     argument x: f32[4096, 256]
///     argument y: f32[4096, 256]
///     argument sums: f32[256]
///     block [4096, 256]
///       v: f32 = load x at [a0, a1]
///       store y <- v at [a0, a1]
///     block [4096, 256] reducing a0
///       w: f32 = load x at [a0, a1]
///       reduce_into sums <- w at [a1] by Sum
/// After:
///     t0: f32[32, 256] = declare
///     for part < 32 tiles independent
///       t1: f32[256] = declare
///       block [256]
///         t2: f32 = constant 0
///         store t1 <- t2 at [a0]
///       for tile < 16 tiles
///         t3: f32[256] = declare
///         block [8, 256] tile [whole, 0]
///           v: f32 = load x at [a0 + 128 * part + 8 * tile, a1]
///           store y <- v at [a0 + 128 * part + 8 * tile, a1]
///         block [8, 256] reducing a0 tile [whole, 0]
///           w: f32 = load x at [a0 + 128 * part + 8 * tile, a1]
///           reduce_into t3 <- w at [a1] by Sum
///         block [256]
///           t4: f32 = load t1 at [a0]
///           t5: f32 = load t3 at [a0]
///           t6: f32 = add t4, t5
///           store t1 <- t6 at [a0]
///       block [256]
///         t7: f32 = load t1 at [a0]
///         store t0 <- t7 at [part, a0]
///     block [32, 256] reducing a0 tile [whole, 0]
///       t8: f32 = load t0 at [a0, a1]
///       reduce_into sums <- t8 at [a1] by Sum
void tile_sums(Program& program, const Machine& machine);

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
