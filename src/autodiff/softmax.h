#pragma once

#include <set>

#include "ir/program.h"

namespace tw::autodiff {

/// Detaches the maxima that the outputs are invariant to, whose gradients would only cancel.
///
/// A running maximum could as well have had its final value from the start. So an online softmax gets a surrogate
/// loop in which it has. Nothing is rescaled there, so that loop only sums, and its backward needs no tape. That is the
/// backward of Dao et al., "FlashAttention" (2022).
void detach_invariant_maxima(Program& program, const std::set<TensorId>& outputs);

}  // namespace tw::autodiff
