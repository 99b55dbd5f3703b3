#include "passes/block/fold_roundings.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/common/remove_dead_code.h"

namespace tw {

void fold_roundings(Program& program) {
  walk_mutable(program.body, [&](Op& block) {
    if (block.code != OpCode::Block) return;
    for (Op& store : block.regions[0]) {
      if (store.code != OpCode::Store || store.as<Access>().combiner != Combiner::None) continue;
      const DType stored = program[store.target].dtype;
      const auto cast = std::ranges::find(block.regions[0], store.inputs[0], &Op::result);
      if (cast->code != OpCode::Cast || (stored != DType::BF16 && stored != DType::F16)) continue;
      const auto& [rounding, saturate] = cast->as<Conversion>();
      if (rounding == Rounding::Default && !saturate && program[cast->result].dtype == stored &&
          program[cast->inputs[0]].dtype == DType::F32) {
        store.inputs[0] = cast->inputs[0];
      }
    }
  });
  remove_dead_code(program);
}

}  // namespace tw
