#pragma once

#include <span>

#include "expression/tiling.h"
#include "ir/program.h"

namespace tw::expression {

/// A program with a parameter for each argument.
Program record(std::span<const Node> nodes, std::span<const Dims> dims);

}  // namespace tw::expression
