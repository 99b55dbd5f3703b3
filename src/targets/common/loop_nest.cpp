#include "targets/common/loop_nest.h"

#include <algorithm>

#include "passes/analysis/addressing.h"

namespace tw {
namespace {

/// Folds the innermost of `axes` into the lanes for as long as every position runs on from one row to the next.
void merge_into_lanes(LoopNest& nest, LoopNest::Axis& lanes, std::vector<LoopNest::Axis>& axes) {
  while (!axes.empty()) {
    const LoopNest::Axis rows = axes.back();
    const bool continuous = std::ranges::all_of(nest.positions, [&](const auto& entry) {
      const std::optional<Sym> step = slope(entry.second, lanes.index);
      return step && !mentions(*step, rows.index) && slope(entry.second, rows.index) == *step * lanes.extent;
    });
    if (!continuous) return;
    const Sym extent = lanes.extent * rows.extent;
    const Sym index = Sym::symbol("i", 0, extent - 1);
    const Substitution merged{{rows.index.id(), 0}, {lanes.index.id(), index}};
    for (auto& [op, position] : nest.positions) position = substitute(position, merged);
    for (Sym& coordinate : nest.point) coordinate = substitute(coordinate, merged);
    lanes = {index, extent, lanes.is_reduction};
    axes.pop_back();
  }
}

}  // namespace

std::optional<Sym> LoopNest::lane_step(const Op& op) const {
  return lanes ? slope_in_vector(positions.at(&op), lanes->index) : Sym(0);
}

void locate_accesses(const Program& program, const Op& block, LoopNest& nest) {
  for (const Op& op : block.regions[0]) {
    if (op.code == OpCode::IndexValue) nest.positions[&op] = substitute_axes(op.as<Formula>().value, nest.point);
    if (std::holds_alternative<Access>(op.attributes))
      nest.positions[&op] = substitute_axes(address(program, op), nest.point);
  }
}

LoopNest lower_to_loops(const Program& program, const Op& block, int lanes_axis) {
  const auto& domain = block.as<Domain>();
  const Region& body = block.regions[0];
  // Fusion can leave a block whose reduction nobody reads.
  const bool has_reduction =
      std::ranges::any_of(body, [](const Op& op) { return info(op.code).group == OpGroup::Reduction; });
  const int across = transposed_axis(program, block, lanes_axis);
  LoopNest nest;
  std::vector<Sym>& point = nest.point;
  for (int number = 0; number < std::ssize(domain.extents); ++number) {
    const Sym& extent = domain.extents[number];
    const LoopNest::Axis axis{Sym::symbol(number == lanes_axis ? "i" : "r", 0, extent - 1), extent,
                              has_reduction && domain.reduces(number)};
    const bool is_single = extent == 1 && !has_engine(block);
    point.push_back(is_single ? Sym(0) : axis.index);
    if (number == lanes_axis) {
      nest.lanes = axis;
    } else if (number == across) {
      nest.across = axis;
    } else if (!is_single) {
      (axis.is_reduction ? nest.reduction_axes : nest.outer).push_back(axis);
    }
  }
  locate_accesses(program, block, nest);
  if (nest.lanes && !nest.across)
    merge_into_lanes(nest, *nest.lanes, nest.lanes->is_reduction ? nest.reduction_axes : nest.outer);
  return nest;
}

}  // namespace tw
