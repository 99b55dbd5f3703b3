#include "ir/walk.h"
#include "targets/ascend/graph/passes.h"

namespace tw::ascend {

void place_memory(Program& program) {
  const Sizes sizes(program, {});
  walk_mutable(program.body, [&](Op& op) {
    if (op.code != OpCode::Declare || op.as<Storage>().space == MemorySpace::Register) return;
    op.as<Storage>().space = MemorySpace::Workspace;
    op.as<Storage>().workspace_bytes = workspace_bytes(program[op.result], sizes);
  });
}

}  // namespace tw::ascend
