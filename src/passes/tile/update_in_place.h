#pragma once

#include "ir/program.h"

namespace tw {

/// Updates a tensor where it lies, where `x[slice] += y` or `x[:] = index_add(x, ...)` took a copy, changed that and
/// put it back.
///
/// Before, in the tile graph:
///     argument x: f32[8]
///     slice: f32[4] = declare
///     block [4]
///       v: f32 = load x at [a0 + 2]
///       store slice <- v at [a0]
///     block [4]
///       w: f32 = load slice at [a0]
///       twice: f32 = add w, w
///       store slice <- twice at [a0]
///     block [4]
///       u: f32 = load slice at [a0]
///       store x <- u at [a0 + 2]
/// After:
///     block [4]
///       w: f32 = load x at [a0 + 2]
///       twice: f32 = add w, w
///       store x <- twice at [a0 + 2]
void update_in_place(Program& program);

}  // namespace tw
