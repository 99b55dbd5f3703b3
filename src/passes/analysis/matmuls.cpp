#include "passes/analysis/matmuls.h"

#include <algorithm>

#include "passes/analysis/addressing.h"

namespace tw {

bool is_matmul(const Op& op) { return op.code == OpCode::Block && sink_of(op).code == OpCode::MatmulInto; }

MatmulOperands::MatmulOperands(const Program& program, const Op& block)
    : rows(static_cast<int>(block.as<Domain>().extents.size()) - 3), columns(rows + 1), k(rows + 2) {
  const auto is_strided_load = [&](const Op& op) {
    const auto strided = [&](int axis) {
      const std::optional<Sym> step = slope(address(program, op), Sym::axis(axis));
      return step && step->axes() == 0;
    };
    return op.code == OpCode::Load && op.inputs.size() == 1 && strided(columns) && strided(k);
  };
  const Region& body = block.regions[0];
  left = &*std::ranges::find(body, sink_of(block).inputs[0], &Op::result);
  right = &*std::ranges::find(body, sink_of(block).inputs[1], &Op::result);
  if (right->code == OpCode::Cast && program[right->result].dtype == DType::F32) {
    const Op& source = *std::ranges::find(body, right->inputs[0], &Op::result);
    widens_bytes = is_strided_load(source) && program[source.inputs[0]].dtype == DType::I8;
    if (widens_bytes) right = &source;
  }
  right_axes = dependent_axes(body)[right - body.data()];
  if (rows > 0 && (right_axes & Sym::axis(rows - 1).axes()) == 0) more_rows = rows - 1;
  computes_right = !is_strided_load(*right);
}

Sym MatmulOperands::all_rows(const Op& block) const {
  Sym count = 1;
  for (int axis = 0; axis <= rows; ++axis) count = moves_right(axis) ? count : count * block.as<Domain>().extents[axis];
  return count;
}

}  // namespace tw
