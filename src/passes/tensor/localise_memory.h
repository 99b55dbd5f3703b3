#pragma once

#include "ir/program.h"

namespace tw {

/// Gives each iteration its own copy of a local tensor that it overwrites before reading, and drops stores that nothing
/// can see.
/// Needs: the tensor graph, before `promote_locals`.
///
/// Before, in the tensor graph:
///     argument x: f32[n, 8]
///     buffer: f32[8] = declare
///     for i < n
///       row: f32[8] = load x at [i, a0]
///       store buffer <- row at [a0]
///       flipped: f32[8] = load buffer at [7 - a0]
///       store x <- flipped at [i, a0]
/// After:
///     buffer: f32[8] = declare
///     for i < n
///       buffer2: f32[8] = declare
///       row: f32[8] = load x at [i, a0]
///       store buffer2 <- row at [a0]
///       flipped: f32[8] = load buffer2 at [-a0 + 7]
///       store x <- flipped at [i, a0]
void localise_memory(Program& program);

}  // namespace tw
