#pragma once

#include "ir/program.h"

namespace tw::autodiff {

/// Puts off each value until something is stored from it. Tiling joins only neighbours, and this takes the matmuls for
/// the weights' gradients out from between the steps of the activations'.
void sink_values(Program& program);

}  // namespace tw::autodiff
