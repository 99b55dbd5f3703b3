#pragma once

#include "ir/program.h"

namespace tw {

/// Where a matmul's large right operand reads a concatenation whose parts unpack the same elements, computes all the
/// parts there and selects one, so that the unpacked tensor is never stored.
///
/// Before, in the tile graph:
///     argument a: f32[1, 512]
///     argument b: f32[512, 256]
///     argument c: f32[1, 512]
///     both: f32[512, 512] = declare
///     block [512, 256]
///       v: f32 = load b at [a0, a1]
///       store both <- v at [a0, a1]
///     block [512, 256]
///       w: f32 = load b at [a0, a1]
///       minus: f32 = neg w
///       store both <- minus at [a0, a1 + 256]
///     block [1, 512, 512] reducing a2
///       x: f32 = load a at [a0, a2]
///       y: f32 = load both at [a1, a2]
///       matmul_into c <- x, y at [a0, a1]
/// After:
///     block [1, 512, 512] reducing a2
///       x: f32 = load a at [a0, a2]
///       part: i32 = index_value floor_div(a2, 256)
///       v: f32 = load b at [a1, a2 - 256 * floor_div(a2, 256)]
///       minus: f32 = neg v
///       one: i32 = constant 1
///       second: boolean = eq part, one
///       y: f32 = select second, minus, v
///       matmul_into c <- x, y at [a0, a1]
void inline_unpacking(Program& program);

}  // namespace tw
