#include "passes/tensor/decompose.h"

#include "ir/walk.h"

namespace tw {

void decompose(Program& program) {
  walk_mutable(program.body, [&](Op& op) {
    if (op.code != OpCode::PackedMatmul) return;
    if (!has_decomposition(program, op)) internal_error("this target needs the decomposition of a packed matmul");
    op = {.code = OpCode::Copy, .inputs = {op.inputs.back()}, .result = op.result, .where = op.where};
  });
}

void drop_decompositions(Program& program) {
  walk_mutable(program.body, [&](Op& op) {
    if (op.code == OpCode::PackedMatmul && has_decomposition(program, op)) op.inputs.pop_back();
  });
}

}  // namespace tw
