#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/common/editing.h"
#include "targets/ascend/graph/passes.h"

namespace tw::ascend {
namespace {

/// A constant that divides the extent, and by which the expression divides the axis.
std::optional<std::int64_t> find_divisor(const Sym& value, const Sym& axis, const Sym& extent) {
  if (!mentions(value, axis)) return std::nullopt;
  const std::span<const Sym> operands = value.operands();
  if (value.kind() == Sym::Kind::FloorDiv && operands[1].constant() > 1 && slope(operands[0], axis) == Sym(1) &&
      floor_mod(operands[0] - axis, operands[1]) == 0 && floor_mod(extent, operands[1]) == 0) {
    return operands[1].constant();
  }
  for (const Sym& operand : operands) {
    if (const std::optional<std::int64_t> divisor = find_divisor(operand, axis, extent)) return divisor;
  }
  return std::nullopt;
}

void split(Op& block, int axis, std::int64_t divisor) {
  auto& domain = block.as<Domain>();
  // An axis has no upper bound, which the simplifier needs to cancel the division.
  const Sym inner = Sym::symbol("inner", 0, divisor - 1);
  Index moved = identity_index(domain.extents.size() + 1);
  moved.erase(moved.begin() + axis + 1);
  moved[axis] = moved[axis] * divisor + inner;
  for (Op& op : block.regions[0]) {
    rewrite_expressions(op, [&](const Sym& value) {
      return substitute(substitute_axes(value, moved), {{inner.id(), Sym::axis(axis + 1)}});
    });
  }
  domain.extents[axis] = floor_div(domain.extents[axis], divisor);
  domain.extents.insert(domain.extents.begin() + axis + 1, divisor);
  const unsigned through_axis = (2U << static_cast<unsigned>(axis)) - 1;
  domain.reduction_axes = (domain.reduction_axes & through_axis) | (domain.reduction_axes & ~(through_axis >> 1U))
                                                                       << 1U;
  if (domain.forced_tile.empty()) return;
  domain.forced_tile[axis] = round_up(domain.forced_tile[axis], divisor) / divisor;
  domain.forced_tile.insert(domain.forced_tile.begin() + axis + 1, 0);
}

}  // namespace

void split_divided_axes(Program& program) {
  walk_mutable(program.body, [](Op& block) {
    if (block.code != OpCode::Block || has_engine(block) || sink_of(block).code == OpCode::ScanInto) return;
    const Shape& extents = block.as<Domain>().extents;
    for (int axis = 0; axis < std::ssize(extents) && std::ssize(extents) + 1 < Sym::kMaxAxes;) {
      std::optional<std::int64_t> divisor;
      for (const Op& op : block.regions[0]) {
        for_each_expression(op, [&](const Sym& value) {
          if (!divisor) divisor = find_divisor(value, Sym::axis(axis), extents[axis]);
        });
      }
      if (divisor) {
        split(block, axis, *divisor);
      } else {
        ++axis;
      }
    }
  });
}

}  // namespace tw::ascend
