#pragma once

#include "ir/program.h"

namespace tw {

/// Merges neighbouring blocks over one domain, passing values in registers, and drops the stores that this leaves
/// unread.
///
/// Before, in the tile graph:
///     argument x: f32[n]
///     between: f32[n] = declare
///     block [n]
///       v: f32 = load x at [a0]
///       e: f32 = exp v
///       store between <- e at [a0]
///     block [n]
///       w: f32 = load between at [a0]
///       square: f32 = mul w, w
///       store x <- square at [a0]
/// After:
///     block [n]
///       v: f32 = load x at [a0]
///       e: f32 = exp v
///       square: f32 = mul e, e
///       store x <- square at [a0]
void fuse(Program& program);

}  // namespace tw
