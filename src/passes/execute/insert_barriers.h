// Barriers, for targets on which every thread or core runs the scalar code, and they share the tensor work.
#pragma once

#include <optional>
#include <vector>

#include "ir/program.h"

namespace tw {

/// What a target's barriers can do.
struct BarrierModel {
  /// Groups that each parallel loop forms anew, by its trip count. A group runs a second iteration only if it is as
  /// small as can be. The next loop's groups take over their barriers and their parts of the workspace.
  struct DynamicGroups {
    ExecutionScope scope;
    ExecutionScope smallest;
  };

  /// Besides the device, those that have several members. A loop over any other needs no barrier inside it.
  std::vector<ExecutionScope> scopes;
  std::optional<DynamicGroups> dynamic_groups;
  /// Whether a member whose check fails can jump out of branches and serial loops, to one barrier after them all.
  bool can_defer_failure = false;
};

/// Puts a barrier between work that conflicts, as late as it can be, and after a check that only some members make.
/// Needs: scheduled loops and placed tensors.
///
/// Before, in the execute graph:
///     argument x: f32[n]
///     argument y: f32[n]
///     block [n]
///       t: f32 = load x at [a0]
///       store y <- t at [a0]
///     block [n]
///       u: f32 = load y at [n - a0 - 1]
///       store x <- u at [a0]
/// After:
///     block [n]
///       t: f32 = load x at [a0]
///       store y <- t at [a0]
///     barrier device
///     block [n]
///       u: f32 = load y at [n - a0 - 1]
///       store x <- u at [a0]
void insert_barriers(Program& program, const BarrierModel& model);

}  // namespace tw
