#pragma once

#include "ir/program.h"
#include "passes/machine.h"

namespace tw {

/// Lets neighbouring blocks and loops that do not depend on each other run side by side.
///
/// Before, in the block graph:
///     argument x: f32[n]
///     argument y: f32[n]
///     block [n]
///       zero: f32 = constant 0
///       store x <- zero at [a0]
///     block [n]
///       one: f32 = constant 1
///       store y <- one at [a0]
/// After:
///     for task < 2 phase independent
///       if -task + 1
///         block [n]
///           zero: f32 = constant 0
///           store x <- zero at [a0]
///       if task
///         block [n]
///           one: f32 = constant 1
///           store y <- one at [a0]
void share_phases(Program& program, const Machine& machine);

}  // namespace tw
