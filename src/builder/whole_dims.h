#pragma once

#include "builder/state.h"

namespace tw {

/// Follows which dims are sure to be wholly valid, as each op is recorded. Valid extents are otherwise symbols until
/// `resolve_extents`, which is too late for PyTorch's operators: they take the valid part as the whole tensor.
/// A later line of a loop can make an earlier answer wrong, and then sets `BuilderState::has_late_ragged_dims`.
void follow_whole_dims(BuilderState& state, const Scope& scope, const Op& op);

/// Whether the valid extent of an op's input along `dim` limits that of its result, which has that rank.
bool keeps_extent(const Op& op, std::size_t input, std::size_t dim, std::size_t rank);

}  // namespace tw
