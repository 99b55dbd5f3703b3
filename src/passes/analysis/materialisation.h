#pragma once

#include <vector>

#include "ir/program.h"

namespace tw {

/// For each value of a tensor graph, whether it is computed into memory where it is defined. Every other value is
/// computed again, in registers, by each block that uses it; that is both cheap and safe from writes in between.
std::vector<bool> values_to_materialise(Program& program);

/// Whether a matmul's right operand may be too large for the cache, and so is computed inside the matmul's block.
bool streams_right_operand(const Program& program, const Op& matmul);

}  // namespace tw
