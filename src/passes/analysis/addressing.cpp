#include "passes/analysis/addressing.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace tw {
namespace {

/// Relative to a contiguous vector load.
double access_cost(const Program& program, const Op& op, int axis) {
  const Sym position = address(program, op);
  const std::optional<Sym> step = slope_in_vector(position, Sym::axis(axis));
  if (!step && op.code == OpCode::Load && is_shuffled(position, Sym::axis(axis))) {
    return lane_offsets(position, Sym::axis(axis)) ? 2 : 6;
  }
  if (!step) return 16;
  if (*step == 1 || (*step == 0 && op.code != OpCode::Store)) return 1;
  if (*step == 2 && op.code == OpCode::Load) return 3;
  return op.code == OpCode::Load ? 8 : 12;
}

}  // namespace

Sym address(const Tensor& tensor, std::span<const Sym> index) {
  const std::vector<Sym> strides = strides_of(tensor);
  Sym offset = 0;
  for (std::size_t dim = 0; dim < index.size(); ++dim) offset = offset + index[dim] * strides[dim];
  return offset;
}

Sym address(const Program& program, const Op& access) {
  return address(program[access.code == OpCode::Load ? access.inputs[0] : access.target], access.as<Access>().index);
}

unsigned dims_along(std::span<const Sym> index, int axis) {
  unsigned dims = 0;
  for (std::size_t dim = 0; dim < index.size(); ++dim) {
    if (mentions(index[dim], Sym::axis(axis))) dims |= 1U << dim;
  }
  return dims;
}

Sym position_in(const Shape& shape, std::span<const Sym> index, unsigned dims) {
  Sym position = 0;
  for (std::size_t dim = 0; dim < index.size(); ++dim) {
    if (((dims >> dim) & 1U) != 0) position = position * shape[dim] + index[dim];
  }
  return position;
}

bool is_copy(const Program& program, const Op& op) {
  if (op.code != OpCode::Block || op.regions[0].size() != 2) return false;
  const Op& load = op.regions[0][0];
  const Op& store = op.regions[0][1];
  return load.code == OpCode::Load && load.inputs.size() == 1 && is_plain_store(store) &&
         program[load.inputs[0]].dtype == program[store.target].dtype;
}

bool is_leading_corner(std::span<const Sym> index, const Shape& box) {
  if (index.size() != box.size()) return false;
  for (int dim = 0; dim < std::ssize(box); ++dim) {
    if (index[dim] != Sym::axis(dim) && (index[dim] != 0 || box[dim] != 1)) return false;
  }
  return true;
}

bool covers_memory(const Program& program, const Op& access) {
  const bool loads = access.code == OpCode::Load && access.inputs.size() == 1;
  if (!loads && !is_plain_store(access)) return false;
  const Shape& shape = program[loads ? access.inputs[0] : access.target].shape;
  return program[loads ? access.result : access.inputs[0]].shape == shape &&
         is_leading_corner(access.as<Access>().index, shape);
}

std::vector<unsigned> dependent_axes(const Region& body) {
  std::vector<unsigned> axes;
  std::unordered_map<TensorId, unsigned> of_value;
  for (const Op& op : body) {
    unsigned mask = op.code == OpCode::IndexValue ? op.as<Formula>().value.axes() : 0;
    for (const TensorId input : op.inputs) mask |= of_value[input];
    if (const auto* access = std::get_if<Access>(&op.attributes)) {
      for (const Sym& index : access->index) mask |= index.axes();
    }
    axes.push_back(of_value[op.result] = mask);
  }
  return axes;
}

unsigned indirect_axes(const Region& body, const Op& access) {
  if (access.indirect_inputs().empty()) return 0;
  const std::vector<unsigned> dependent = dependent_axes(body);
  unsigned axes = 0;
  for (const TensorId index : access.indirect_inputs()) {
    axes |= dependent[std::ranges::find(body, index, &Op::result) - body.begin()];
  }
  return axes;
}

std::vector<int> order_of_loads(const Program& program, const Region& body, const Shape& extents) {
  for (const Op& op : body) {
    if (op.code != OpCode::Load || op.inputs.size() != 1) continue;
    const Sym offset = address(program, op);
    std::vector<int> order;
    std::vector<std::int64_t> steps;
    for (int axis = 0; axis < std::ssize(extents); ++axis) {
      const Sym step = slope(offset, Sym::axis(axis)).value_or(0);
      if (step != 0) order.push_back(axis);
      steps.push_back(typical_value(max(step, -step)));
    }
    if (order.size() != extents.size()) continue;
    std::ranges::sort(order, std::greater(), [&](int axis) { return std::pair(steps[axis], -axis); });
    return order;
  }
  return {};
}

std::int64_t typical_value(const Sym& value) {
  constexpr std::int64_t kTypicalSize = 64;
  return evaluate(value, [](SymbolId) { return kTypicalSize; });
}

int point_cost(const Op& block) {
  int cost = 0;
  for (const Op& op : block.regions[0]) cost += info(op.code).cost;
  return cost;
}

int vector_axis(const Program& program, const Op& block) {
  constexpr std::int64_t kTypicalLanes = 8;
  const Shape& extents = block.as<Domain>().extents;
  const Region& body = block.regions[0];
  const Op& sink = sink_of(block);
  const bool ordered = sink.code == OpCode::CheckEach || (sink.code == OpCode::Store && sink.inputs.size() > 1);
  const auto gathers_along = [&](const Op& op, int axis) {
    return op.code == OpCode::Load && (indirect_axes(body, op) & Sym::axis(axis).axes()) != 0;
  };
  int best = -1;
  double least = 0;
  for (int axis = static_cast<int>(extents.size()); axis-- > 0;) {
    const std::int64_t filled = std::min(bounds(extents[axis]).high.value_or(kTypicalLanes), kTypicalLanes);
    if (filled <= 1) continue;
    if (ordered) return axis;
    double cost = point_cost(block);
    for (const Op& op : body) {
      // A reduction's store happens once for many points.
      if (!std::holds_alternative<Access>(op.attributes) || op.code == OpCode::ReduceInto) continue;
      cost += gathers_along(op, axis) ? 16 : access_cost(program, op, axis);
    }
    cost /= static_cast<double>(filled);
    if (best < 0 || cost < least) {
      best = axis;
      least = cost;
    }
  }
  return best;
}

int transposed_axis(const Program& program, const Op& block, int axis) {
  const auto& domain = block.as<Domain>();
  if (axis < 0 || domain.reduction_axes != 0 || sink_of(block).code != OpCode::Store ||
      sink_of(block).inputs.size() != 1)
    return -1;
  for (const Op& op : block.regions[0]) {
    if (op.code != OpCode::Load || op.inputs.size() != 1) continue;
    const Sym offset = address(program, op);
    const std::optional<Sym> step = slope(offset, Sym::axis(axis));
    if (!step || *step == 0 || *step == 1) continue;
    for (int other = 0; other < std::ssize(domain.extents); ++other) {
      if (slope(offset, Sym::axis(other)) == Sym(1) && !provably_le(domain.extents[other], 3)) return other;
    }
  }
  return -1;
}

}  // namespace tw
