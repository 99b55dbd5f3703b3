#pragma once

#include "ir/program.h"

namespace tw {

/// Cuts the one block that reads a concatenation where its operands meet, so that `fuse` can give each its own part.
/// The gradient of a slice is a concatenation too.
///
/// Before, in the tile graph:
///     argument x: f32[64]
///     argument y: f32[96]
///     padded: f32[96] = declare
///     block [64]
///       v: f32 = load x at [a0]
///       store padded <- v at [a0]
///     block [32]
///       zero: f32 = constant 0
///       store padded <- zero at [a0 + 64]
///     block [96]
///       w: f32 = load padded at [a0]
///       e: f32 = exp w
///       store y <- e at [a0]
/// After:
///     padded: f32[96] = declare
///     block [64]
///       v: f32 = load x at [a0]
///       store padded <- v at [a0]
///     block [32]
///       zero: f32 = constant 0
///       store padded <- zero at [a0 + 64]
///     block [64]
///       w: f32 = load padded at [a0]
///       e: f32 = exp w
///       store y <- e at [a0]
///     block [32]
///       w2: f32 = load padded at [a0 + 64]
///       e2: f32 = exp w2
///       store y <- e2 at [a0 + 64]
void split_concat_readers(Program& program);

}  // namespace tw
