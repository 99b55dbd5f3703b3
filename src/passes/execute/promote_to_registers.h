#pragma once

#include "passes/analysis/placements.h"

namespace tw {

/// Places in a register of each thread or core the single elements that only scalar code writes, such as a carried
/// count. Reading one then needs no barrier. Needs: the block graph. Leaves: the execute graph.
///
/// Before, in the block graph:
///     argument lengths: i64[4]
///     count: i64 = declare
///     block []
///       t: i64 = load lengths at [0]
///       store count <- t at []
/// After:
///     count: i64 = declare register
///     block []
///       t: i64 = load lengths at [0]
///       store count <- t at []
void promote_to_registers(Program& program, ScalarOps scalar_ops);

}  // namespace tw
