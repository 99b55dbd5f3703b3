// The passes that only CUDA has, in the order that pipeline.cpp runs them among the shared ones.
#pragma once

#include "passes/execute/insert_barriers.h"

namespace tw::cuda {

/// An epilogue follows its matmul's tiles, so this keeps `tile` from giving it any of its own.
///
///     block [m, n, k] reducing a2             =>  block [m, n, k] reducing a2
///       ...                                         ...
///       matmul_into sums <- a, b at [a0, a1]        matmul_into sums <- a, b at [a0, a1]
///     block [m, n]                                block [m, n] tile [whole, whole]
///       t: f32 = load sums at [a0, a1]              t: f32 = load sums at [a0, a1]
void keep_epilogues_whole(Program& program);

/// Where an elementwise block is all that reads a matmul's sums, keeps those in the accumulator, and moves the matmul
/// to just before that block, its epilogue.
///
///     sums: f32[m, n] = declare         =>  sums: f32[m, n] = declare accumulator
///     block [m, n, k] reducing a2           y: f32[m, n] = declare
///       ...                                 block [m, n, k] reducing a2
///     y: f32[m, n] = declare                  ...
///     block [m, n]                          block [m, n]
///       t: f32 = load sums at [a0, a1]        t: f32 = load sums at [a0, a1]
void fuse_epilogues(Program& program);

/// Gives the iterations of each independent loop to groups of CTAs or, if they are chains of small steps, to single
/// CTAs. Loops inside those stay serial. Needs: registers and accumulators placed.
///
///     for i < n independent     =>  for i < n parallel on cta
///       block [64] reducing a0        block [64] reducing a0
///       ...                           ...
///       block [64]                    block [64]
void schedule(Program& program);

/// Places the other local tensors: in shared memory if they belong to one CTA and fit, and otherwise in the workspace.
/// One with no fixed size gets both, and chooses at run time. Needs: scheduled loops.
///
///     all: f32[128] = declare    =>  all: f32[128] = declare workspace bytes 512
///     for i < n parallel on cta      for i < n parallel on cta
///       row: f32[64] = declare         row: f32[64] = declare shared bytes 256 at 128
void place_memory(Program& program);

BarrierModel barrier_model();

}  // namespace tw::cuda
