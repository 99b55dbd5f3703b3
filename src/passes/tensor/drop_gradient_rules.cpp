#include "passes/tensor/drop_gradient_rules.h"

#include <algorithm>

#include "passes/common/editing.h"

namespace tw {

bool is_gradient_rule(const Op& op) {
  return op.code == OpCode::If && std::ranges::count(op.regions[0], OpCode::Cotangent, &Op::code) > 0;
}

void drop_gradient_rules(Program& program) { drop_gradient_rules_in(program.body); }

void drop_gradient_rules_in(Region& ops) {
  for_each_region(ops, [](Region& region) {
    std::erase_if(region, is_gradient_rule);
    for (Op& op : region) {
      if (op.code != OpCode::Detach) continue;
      op.code = OpCode::Copy;
      op.inputs.resize(1);
    }
  });
}

}  // namespace tw
