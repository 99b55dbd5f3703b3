#pragma once

#include "ir/program.h"

namespace tw {

/// Lets a loop or a scatter build a result where it is returned, and not in a local tensor that is copied there at the
/// end.
///
/// Before, in the tile graph:
///     result y: f32[8]
///     local: f32[8] = declare
///     for i < 8
///       block []
///         one: f32 = constant 1
///         store local <- one at [i]
///     block [8]
///       v: f32 = load local at [a0]
///       store y <- v at [a0]
/// After:
///     for i < 8
///       block []
///         one: f32 = constant 1
///         store y <- one at [i]
void return_in_place(Program& program);

}  // namespace tw
