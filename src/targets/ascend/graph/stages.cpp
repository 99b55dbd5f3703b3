#include "targets/ascend/graph/stages.h"

#include "passes/analysis/placements.h"

namespace tw::ascend {

Stages::Stages(const Region& body) {
  for_each_staged(body, 0, [&](const Op& op, int stage) {
    if (stage >= count()) propagates_.resize(stage + 1);
    if (propagates_failure(op)) propagates_[stage] = true;
  });
}

int Stages::checking_stage(int stage) const {
  while (stage > 0 && !propagates(stage - 1)) --stage;
  return stage;
}

}  // namespace tw::ascend
