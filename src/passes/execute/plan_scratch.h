#pragma once

#include "ir/program.h"
#include "passes/machine.h"

namespace tw {

/// Places local tensors: on the stack, in the memory of a dead tensor, or in new scratch.
/// Leaves: the execute graph.
///
/// Before, in the block graph:
///     small: i64[4] = declare
///     first: i64[1024] = declare
///     second: i64[1024] = declare
///     read_scalar small [0] as [u]
///     read_scalar first [0] as [v]
///     read_scalar second [0] as [w]
/// After:
///     small: i64[4] = declare stack
///     read_scalar small [0] as [u]
///     first: i64[1024] = declare
///     read_scalar first [0] as [v]
///     second: i64[1024] = declare reusing first
///     read_scalar second [0] as [w]
void plan_scratch(Program& program, const Machine& machine);

}  // namespace tw
