#pragma once

#include "ir/program.h"

namespace tw::autodiff {

/// Gives an accumulator its first value. The region declares it, and so far only adds to it.
///
/// Clearing it all beforehand would cost a pass over memory. So a loop whose iterations each add to a slice of their
/// own clears that slice in the iteration, and stores that cover a slice replace it.
///
/// The sums end up in `destination`, which has the same shape. Unless that is the accumulator itself, it may be of a
/// narrower dtype, and then gets each sum rounded once.
void initialise_accumulator(Program& program, Region& region, TensorId accumulator, TensorId destination);

}  // namespace tw::autodiff
