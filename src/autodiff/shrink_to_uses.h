#pragma once

#include "ir/program.h"

namespace tw::autodiff {

/// Computes only the leading corner of a value that its uses read, as when a store clips a tile at its destination's
/// edge. The gradient of the rest would be zeros, which would have to be laid out in memory around the real one.
void shrink_to_uses(Program& program);

}  // namespace tw::autodiff
