// Where runs of a row share a value, as the weights of a group share a scale, the loop over the row becomes two. What
// depends only on the group is then computed once for it.
#pragma once

#include <optional>

#include "targets/common/loop_nest.h"

namespace tw::cpu {

/// The least number by which a position divides the lanes' index, among those that make groups of several vectors.
std::optional<Sym> find_group_length(const LoopNest& nest);

/// Leaves the lanes one group, and returns the axis of the groups. The last may be shorter.
LoopNest::Axis split_into_groups(LoopNest& nest, const Sym& length);

}  // namespace tw::cpu
