#include "passes/block/plan_inspectors.h"

#include "passes/analysis/inspection.h"
#include "support/text.h"

namespace tw {

namespace {

void plan_in(Program& program, Region& region, bool is_shared) {
  for (Op& op : region) {
    if (op.code == OpCode::Block) continue;
    auto* loop = std::get_if<Loop>(&op.attributes);
    if (loop != nullptr && !loop->independent && loop->origin == Loop::Origin::User && !provably_le(loop->trips, 1)) {
      std::string obstacle = Inspection(program, op).obstacle();
      if (obstacle.empty() && is_shared) obstacle = "a loop around it already has its offsets compared";
      loop->inspected = obstacle.empty();
      if (!obstacle.empty()) program.remarks.push_back({op.where, cat("not parallel: ", obstacle)});
    }
    // Each level with an inspector would repeat the scalar part of all those inside it.
    const bool shares = is_shared || (loop != nullptr && loop->inspected);
    for (Region& inner : op.regions) plan_in(program, inner, shares);
  }
}

}  // namespace

void plan_inspectors(Program& program) { plan_in(program, program.body, false); }

}  // namespace tw
