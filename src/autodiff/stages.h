// From a recorded program to the tensor graph that is differentiated, and back.
#pragma once

#include <vector>

#include "ir/program.h"

namespace tw::autodiff {

/// With its gradient rules, whose branches test a symbol that nothing defines, so that no pass drops them.
Program to_tensor_graph(Program recorded, const std::vector<int>& same_as);

/// Every pass and tool starts from a recorded program, so what is derived becomes one.
Program to_recorded(Program graph);

}  // namespace tw::autodiff
