#pragma once

#include "ir/program.h"

namespace tw::autodiff {

/// Gives each reduction, scan and scatter of floats that takes a maximum, a minimum or a product a surrogate, which has
/// the same derivatives and only sums. Ties share the gradient evenly, but for a scan, where the last one takes it.
void linearise_combiners(Program& program);

/// Leaves no store of floats whose index ignores an axis longer than 1, as a scatter into a dim of size 1 may.
void merge_colliding_stores(Program& program);

}  // namespace tw::autodiff
