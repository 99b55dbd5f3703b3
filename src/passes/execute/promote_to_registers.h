#pragma once

#include "passes/analysis/placements.h"

namespace tw {

/// Places in a register of each thread or core the single elements that only scalar code writes, such as a carried
/// count. Reading one then needs no barrier. Needs: the block graph. Leaves: the execute graph.
///
///     count: i64 = declare            =>  count: i64 = declare register
///     block []                            block []
///       t: i64 = load lengths at [0]        t: i64 = load lengths at [0]
///       store count <- t at []              store count <- t at []
void promote_to_registers(Program& program, ScalarOps scalar_ops);

}  // namespace tw
