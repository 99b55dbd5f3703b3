// The two passes that take what the caller said or showed into the program.
#include <map>

#include "ir/walk.h"
#include "targets/ascend/graph/passes.h"

namespace tw::ascend {

void bind_positive_strides(Program& program, const std::vector<Example>& examples) {
  for (std::size_t position = 0; position < program.parameters.size(); ++position) {
    const Parameter& parameter = program.parameters[position];
    if (parameter.kind != Parameter::Kind::Tensor || !examples[position].is_non_overlapping) continue;
    for (Sym& stride : program[parameter.tensor].strides) {
      if (stride.is_symbol()) stride = Sym::symbol(stride.name(), 1);
    }
  }
}

void adopt_hints(Program& program) {
  std::map<Location, Location> adopted;
  walk_mutable(program.body, [&](Op& op) {
    if (!op.where) return;
    Location& line = adopted[op.where];
    if (!line) {
      SourceLine copy = *op.where;
      if (copy.vector_tile.empty()) copy.vector_tile = copy.vector_hint;
      if (!copy.matrix_hint.empty()) copy.matrix_tile = {copy.matrix_hint[1], copy.matrix_hint[5]};
      line = std::make_shared<const SourceLine>(std::move(copy));
    }
    op.where = line;
  });
}

}  // namespace tw::ascend
