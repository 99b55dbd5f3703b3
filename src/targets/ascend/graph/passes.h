// The passes that only Ascend has, in the order that ../pipeline.cpp runs them among the shared ones.
#pragma once

#include "passes/execute/insert_barriers.h"
#include "passes/pipeline.h"
#include "targets/ascend/chip.h"
#include "targets/common/sizes.h"

namespace tw::ascend {

/// Says, by a lower bound of 1 on their strides, which arguments have positive strides and no elements that overlap.
/// Needs: bound layouts.
///
/// Before, in the recorded graph:
///     argument x: f32[8, 8] strides [pitch, 1]
/// After:
///     symbol pitch in 1..
///     argument x: f32[8, 8] strides [pitch, 1]
void bind_positive_strides(Program& program, const std::vector<Example>& examples);

/// Makes the user's suggested tile shapes binding on the shared passes.
///
/// Before, in the recorded graph:
///     argument x: f32[n]
///     y: f32[n] = exp x vector_tile [64]
/// After:
///     y: f32[n] = exp x vector_tile [64] followed
void adopt_hints(Program& program);

/// Cuts the rows of a loop around matmuls anew, so that its last round leaves no core group idle.
///
/// Before, in the tile graph:
///     argument x: f16[4096, 64]
///     argument y: f32[4096, 64]
///     for i < 32 independent
///       block [128, 64, 64] reducing a2
///         a: f16 = load x at [128 * i + a0, a2]
///         b: f16 = load x at [a1, a2]
///         matmul_into y <- a, b at [128 * i + a0, a1]
/// After:
///     for i < 48 independent
///       block [min(4096 - 86 * i, 86), 64, 64] reducing a2
///         a: f16 = load x at [86 * i + a0, a2]
///         b: f16 = load x at [a1, a2]
///         matmul_into y <- a, b at [86 * i + a0, a1]
void balance_loops(Program& program, const Chip& chip, const std::vector<Example>& examples);

/// Leaves: every matmul with two operands of one dtype that the cube unit can load, and a target that it can store to.
/// One that no cube unit can compute becomes a reduction.
///
/// Before, in the tile graph:
///     argument x: i32[8, 8]
///     argument y: i32[8, 8]
///     block [8, 8, 8] reducing a2
///       a: i32 = load x at [a0, a2]
///       b: i32 = load x at [a2, a1]
///       matmul_into y <- a, b at [a0, a1]
/// After:
///     block [8, 8, 8] reducing a2
///       a: i32 = load x at [a0, a2]
///       b: i32 = load x at [a2, a1]
///       t: i32 = mul a, b
///       reduce_into y <- t at [a0, a1] by Sum
void legalise_matmuls(Program& program, const Chip& chip);

/// Splits an axis that indices divide by a constant, as those of a group's scale do, so that they have strides again.
///
/// Before, in the tile graph:
///     argument scales: f32[8]
///     argument y: f32[256]
///     block [256]
///       s: f32 = load scales at [floor_div(a0, 32)]
///       store y <- s at [a0]
/// After:
///     block [8, 32]
///       s: f32 = load scales at [a0]
///       store y <- s at [32 * a0 + a1]
void split_divided_axes(Program& program);

/// Leaves: every matmul one tile of its result, in independent loops, with a K that is not zero.
///
/// Before, in the tile graph:
///     argument x: f16[4096, 1024]
///     argument y: f32[4096, 256]
///     block [4096, 256, 1024] reducing a2
///       a: f16 = load x at [a0, a2]
///       b: f16 = load x at [a1, a2]
///       matmul_into y <- a, b at [a0, a1]
/// After:
///     for i < 32 tiles independent
///       block [128, 256, 1024] reducing a2
///         a: f16 = load x at [128 * i + a0, a2]
///         b: f16 = load x at [a1, a2]
///         matmul_into y <- a, b at [128 * i + a0, a1]
void tile_for_cube(Program& program, const Chip& chip, const std::vector<Example>& examples);

/// Gives the iterations of independent loops to core groups if they need both kinds of core, and otherwise to single
/// cores. Needs: registers placed. Leaves: all but scalar work inside a loop on single cores.
///
/// Before, in the execute graph:
///     argument x: f32[n, 64]
///     for i < n independent
///       block [64]
///         t: f32 = constant 0
///         store x <- t at [i, a0]
/// After:
///     for i < n parallel on vector_core
///       block [64]
///         t: f32 = constant 0
///         store x <- t at [i, a0]
void schedule(Program& program, const Chip& chip, const std::vector<Example>& examples);

/// Gives every local tensor that is in no register a place in the workspace, which is right for any size. Lowering
/// drops those that it can keep in UB.
///
/// Before, in the execute graph:
///     all: f32[128] = declare
/// After:
///     all: f32[128] = declare workspace bytes 512
void place_memory(Program& program);

BarrierModel barrier_model();

/// Overlaps the iterations of loops in which cube and vector cores take turns, so that both work at once. Each step of
/// such a loop runs several stages, each for another iteration. Needs: barriers.
///
/// Before, in the execute graph:
///     argument x: f16[128, 128]
///     argument y: f32[n, 128, 128]
///     for i < n parallel on core_group
///       sums: f32[128, 128] = declare workspace bytes 65536
///       for j < 1 parallel on cube_core
///         block [128, 128, 128] reducing a2
///           a: f16 = load x at [a0, a2]
///           b: f16 = load x at [a2, a1]
///           matmul_into sums <- a, b at [a0, a1]
///       barrier core_group
///       for k < 2 parallel on vector_core
///         block [64, 128]
///           t: f32 = load sums at [a0 + 64 * k, a1]
///           store y <- t at [i, a0 + 64 * k, a1]
///       barrier core_group
/// After:
///     for i < n parallel on core_group pipelined interval 1
///       sums: f32[128, 128] = declare workspace bytes 65536 copies 2
///       for j < 1 parallel on cube_core
///         block [128, 128, 128] reducing a2
///           a: f16 = load x at [a0, a2]
///           b: f16 = load x at [a2, a1]
///           matmul_into sums <- a, b at [a0, a1]
///       barrier core_group
///       for k < 2 parallel on vector_core
///         block [64, 128]
///           t: f32 = load sums at [a0 + 64 * k, a1]
///           store y <- t at [i, a0 + 64 * k, a1]
///       barrier core_group
void software_pipeline(Program& program, const Chip& chip, const std::vector<Example>& examples);

}  // namespace tw::ascend
