#pragma once

#include "ir/program.h"

namespace tw::autodiff {

/// Peels the first and the last iteration off a loop that may be an online softmax and treats them specially, as with
/// `is_loop_begin` and `is_loop_end`. What is left is a loop that `detach_invariant_maxima` can make a sum.
void peel_softmax_loops(Program& program);

}  // namespace tw::autodiff
