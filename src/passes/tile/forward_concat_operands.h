#pragma once

#include "ir/program.h"

namespace tw {

/// Lets the operands of a concatenation write its destination themselves, where a block only copied it there.
///
/// Before, in the tile graph:
///     argument y: f32[8]
///     joined: f32[8] = declare
///     block [4]
///       zero: f32 = constant 0
///       store joined <- zero at [a0]
///     block [4]
///       one: f32 = constant 1
///       store joined <- one at [a0 + 4]
///     block [8]
///       v: f32 = load joined at [a0]
///       store y <- v at [a0]
/// After:
///     block [4]
///       zero: f32 = constant 0
///       store y <- zero at [a0]
///     block [4]
///       one: f32 = constant 1
///       store y <- one at [a0 + 4]
void forward_concat_operands(Program& program);

}  // namespace tw
