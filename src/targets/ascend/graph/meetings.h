// Where the cores of a team wait for each other. The team is the chip, or inside a loop that is dealt to groups, a
// group.
#pragma once

#include <set>

#include "targets/ascend/graph/units.h"
#include "targets/common/sizes.h"

namespace tw::ascend {

struct Meetings {
  std::set<const Op*> before;
  std::set<const Op*> after_each_iteration;
  /// Ops in which a check may fail on some members only. They hold no meeting of this team, so those members leave the
  /// op, and at a meeting after it the rest find out.
  std::set<const Op*> after_failures;
};

/// Needs: the execute graph.
Meetings plan_meetings(const Program& program, const Work& work, const Sizes& sizes);

}  // namespace tw::ascend
