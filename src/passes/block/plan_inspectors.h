#pragma once

#include "ir/program.h"

namespace tw {

/// Marks the loops that are not provably independent, but whose offsets an inspector can work out and compare at run
/// time.
///
/// Before, in the block graph:
///     argument rows: i64[n]
///     argument y: f32[m, 8]
///     for i < n
///       read_scalar rows [i] as [row]
///       block [8]
///         zero: f32 = constant 0
///         store y <- zero at [row, a0]
/// After:
///     for i < n inspected
///       read_scalar rows [i] as [row]
///       block [8]
///         zero: f32 = constant 0
///         store y <- zero at [row, a0]
void plan_inspectors(Program& program);

}  // namespace tw
