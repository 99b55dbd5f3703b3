#pragma once

#include "ir/program.h"

namespace tw::autodiff {

/// An accumulator that starts as a whole tile and is then given a ragged one is carried with its valid extents, as
/// integers. Where every iteration works on the same corner, the loop carries just that corner instead, and no extents.
/// Needs: `compose_views`.
void narrow_ragged_carries(Program& program);

}  // namespace tw::autodiff
