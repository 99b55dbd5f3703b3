// The two passes that take what the caller said or showed into the program.
#include <algorithm>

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
  walk_mutable(program.body, [&](Op& op) {
    if (!op.hints) return;
    TileHints hints = *op.hints;
    for (TileHint* hint : {&hints.vector, &hints.matrix})
      hint->strength = std::max(hint->strength, TileHint::Strength::Followed);
    op.hints = std::make_shared<const TileHints>(std::move(hints));
  });
}

}  // namespace tw::ascend
