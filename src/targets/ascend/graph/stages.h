// The stages of a pipelined loop: the parts of its body between barriers.
#pragma once

#include <algorithm>
#include <vector>

#include "ir/program.h"

namespace tw::ascend {

/// Visits each op of a loop's body, and of the branches in it, with the number of barriers before it. A branch comes
/// before its sides. Returns that number for what follows the body.
template <class Body, class Visit>
int for_each_staged(Body& body, int stage, const Visit& visit) {
  for (auto& op : body) {
    visit(op, stage);
    if (op.code == OpCode::Barrier) ++stage;
    if (op.code == OpCode::If)
      stage = std::max(for_each_staged(op.regions[0], stage, visit), for_each_staged(op.regions[1], stage, visit));
  }
  return stage;
}

/// Where a pipelined loop's checks run. Scalar checks move up as far as their order allows, which is to the stage
/// after the last check that only some cores make.
class Stages {
 public:
  explicit Stages(const Region& body);

  [[nodiscard]] int count() const { return static_cast<int>(propagates_.size()); }
  /// Whether the barrier after the stage propagates a failure.
  [[nodiscard]] bool propagates(int stage) const { return propagates_[stage]; }
  /// The stage that runs the scalar checks that are written in this one.
  [[nodiscard]] int checking_stage(int stage) const;

 private:
  std::vector<bool> propagates_;
};

}  // namespace tw::ascend
