#pragma once

#include "ir/program.h"

namespace tw {

/// Lets a tensor that only one side of a branch changes keep its memory, so that the other side copies nothing.
///
/// Before, in the tile graph:
///     integer flag
///     argument y: f32
///     old: f32 = declare
///     new: f32 = declare
///     block []
///       v: f32 = load y at []
///       store old <- v at []
///     if flag
///       block []
///         kept: f32 = load old at []
///         store new <- kept at []
///     block []
///       w: f32 = load new at []
///       store y <- w at []
/// After:
///     new: f32 = declare
///     block []
///       v: f32 = load y at []
///       store new <- v at []
///     block []
///       w: f32 = load new at []
///       store y <- w at []
void coalesce_copies(Program& program);

}  // namespace tw
