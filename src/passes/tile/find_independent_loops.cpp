#include "passes/tile/find_independent_loops.h"

#include "ir/walk.h"
#include "passes/analysis/dependence.h"

namespace tw {

void find_independent_loops(Program& program) {
  walk_mutable(program.body, [&](Op& op) {
    if (op.code == OpCode::For) op.as<Loop>().independent = iterations_are_independent(program, op);
  });
}

}  // namespace tw
