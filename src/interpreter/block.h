#pragma once

#include "interpreter/state.h"

namespace tw::interpreter {

/// Runs the body once for each point of the domain, in row-major order. Reductions, matmuls and sorts write their
/// targets after the last point.
void run_block(const Op& block, State& state);

}  // namespace tw::interpreter
