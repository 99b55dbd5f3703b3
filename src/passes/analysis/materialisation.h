#pragma once

#include <vector>

#include "ir/program.h"

namespace tw {

/// A computed right operand of a matmul with no more elements than this stays in the cache, and so is stored whole.
constexpr std::int64_t kMostStoredOperand = 1 << 16;

/// For each value of a tensor graph, whether it is computed into memory where it is defined. Every other value is
/// computed again, in registers, by each block that uses it; that is both cheap and safe from writes in between.
std::vector<bool> values_to_materialise(Program& program);

/// Whether a matmul's right operand may be too large for the cache, and so is computed inside the matmul's block.
bool streams_right_operand(const Program& program, const Op& matmul);

}  // namespace tw
