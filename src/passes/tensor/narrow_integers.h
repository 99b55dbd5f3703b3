#pragma once

#include "ir/program.h"

namespace tw {

/// Runs INT64 sums and products in 32 bits, with the arithmetic around them, where only their low bits are used, or
/// where they cannot be larger.
/// Needs: the tensor graph, before `promote_locals`.
///
/// Before, in the tensor graph:
///     argument x: i32[n]
///     argument y: i32[1]
///     v: i32[n] = load x at [a0]
///     wide: i64[n] = cast v
///     sum: i64[1] = reduce wide Sum over [0]
///     low: i32[1] = cast sum
///     store y <- low at [a0]
/// After:
///     v: i32[n] = load x at [a0]
///     sum: i32[1] = reduce v Sum over [0]
///     store y <- sum at [a0]
void narrow_integers(Program& program);

}  // namespace tw
