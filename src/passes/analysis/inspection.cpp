#include "passes/analysis/inspection.h"

#include <algorithm>

#include "abi.h"
#include "ir/walk.h"
#include "passes/analysis/accumulators.h"
#include "passes/analysis/addressing.h"
#include "support/text.h"

namespace tw {

Inspection::Inspection(const Program& program, const Op& loop) : program_(program) {
  moving_.insert(loop.as<Loop>().index.id());
  std::set<TensorId> targets;
  walk(loop.regions[0], [&](const Op& op) {
    if (op.code == OpCode::ReadScalar || (op.code == OpCode::Let && moves(op.as<Binding>().values[0]))) {
      moving_.insert(op.as<Binding>().symbols[0].id());
    }
    if (op.code == OpCode::Declare) own_.insert(op.result);
    if (op.target == TensorId::None) return;
    targets.insert(op.target);
    written_.insert(memory_of(program, op.target));
    const bool is_parameter = std::ranges::count(program.parameters, op.target, &Parameter::tensor) > 0;
    if (!is_parameter && program[op.target].dtype == DType::I64 && program[op.target].shape.empty()) {
      integers_.insert(op.target);
    }
  });
  for (std::size_t before = SIZE_MAX; before != integers_.size();) {
    before = integers_.size();
    find_unknowns(loop.regions[0], true);
  }
  for (const TensorId tensor : targets) {
    if (!own_.contains(tensor)) (integers_.contains(tensor) ? carried_ : watched_).push_back(tensor);
  }
  find_obstacle(loop);
}

void Inspection::find_unknowns(const Region& region, bool is_reached) {
  for (const Op& op : region) {
    const bool known = is_reached && runs(op);
    if (!known) {
      for (const Sym& symbol : defined_symbols(op)) unknown_.insert(symbol.id());
      integers_.erase(op.target);
    }
    for (const Region& inner : op.regions) find_unknowns(inner, known);
  }
}

void Inspection::find_obstacle(const Op& loop) {
  if (loop.as<Loop>().conditional) obstacle_ = "each iteration decides whether there is another";
  if (std::ssize(carried_) > tl::kMostCarried || std::ssize(watched_) > tl::kMostWatched) {
    obstacle_ = "it writes too many tensors to watch";
  }
  for (const Footprint& access : footprints(program_, loop)) {
    const Tensor& tensor = program_[access.tensor];
    if (tensor.alias_class != 0 && written_.contains(memory_of(program_, access.tensor))) {
      obstacle_ = cat(name_of(access.tensor), " overlaps another argument in memory");
    }
    if (!obstacle_.empty()) return;
    if (!is_watched(access.tensor)) continue;
    const bool moving = std::ranges::any_of(bounds_of(access).low, [&](const Sym& low) { return moves(low); });
    if (moving && std::ssize(tensor.shape) <= tl::kMaxRank) continue;
    obstacle_ = !access.indirect_dims.empty()
                    ? cat("a tensor of indices says where ", name_of(access.tensor), " is touched")
                    : cat("every iteration may touch the same part of ", name_of(access.tensor));
  }
}

bool Inspection::runs(const Op& op) const {
  if (op.code == OpCode::Declare) return integers_.contains(op.result);
  if (op.code == OpCode::Block) {
    return stored_integer(op) != nullptr && integers_.contains(sink_of(op).target) && runs(op.regions[0][0]);
  }
  if (op.code == OpCode::ReadScalar && !integers_.contains(op.inputs[0]) &&
      (own_.contains(op.inputs[0]) || written_.contains(memory_of(program_, op.inputs[0])))) {
    return false;
  }
  bool known = true;
  if (op.code == OpCode::For) return !op.as<Loop>().conditional && is_known(op.as<Loop>().trips);
  for_each_expression(op, [&](const Sym& value) { known &= is_known(value); });
  return known;
}

bool Inspection::needs(const Op& op) const {
  if (op.code != OpCode::For && op.code != OpCode::If && runs(op)) return true;
  return std::ranges::any_of(footprints(program_, op), [&](const Footprint& access) {
    return is_watched(access.tensor) || (access.writes() && integers_.contains(access.tensor));
  });
}

Inspection::Bounds Inspection::bounds_of(const Footprint& access) const {
  Bounds found;
  for (const Sym& extent : access.extents) {
    if (is_known(extent)) found.exists = logical_and(found.exists, lt(0, extent));
  }
  for (int dim = 0; dim < std::ssize(access.index); ++dim) {
    const Sym& index = access.index[dim];
    bool known = !access.is_indirect(dim) && is_known(index);
    Sym low = substitute_axes(index, std::vector<Sym>(access.extents.size(), 0));
    Sym high = low + 1;
    for (int axis = 0; known && axis < std::ssize(access.extents); ++axis) {
      const std::optional<Sym> step = slope(index, Sym::axis(axis));
      if (step == Sym(0)) continue;
      known = step && step->axes() == 0 && is_known(access.extents[axis]);
      if (!known) break;
      const Sym reach = *step * (access.extents[axis] - 1);
      low = low + (provably_le(0, *step) ? 0 : min(reach, 0));
      high = high + (provably_le(0, *step) ? reach : max(reach, 0));
    }
    found.low.push_back(known ? low : 0);
    found.high.push_back(known ? high : max(program_[access.tensor].shape[dim], 1));
  }
  return found;
}

bool Inspection::moves(const Sym& value) const {
  bool found = false;
  for_each_symbol(value, [&](const Sym& symbol) { found |= moving_.contains(symbol.id()); });
  return found;
}

bool Inspection::is_known(const Sym& value) const {
  bool known = true;
  for_each_symbol(value, [&](const Sym& symbol) { known &= !unknown_.contains(symbol.id()); });
  return known;
}

bool Inspection::is_watched(TensorId tensor) const { return std::ranges::count(watched_, tensor) > 0; }

std::string Inspection::name_of(TensorId tensor) const {
  return program_[tensor].name.empty() ? "a tensor" : cat('\'', program_[tensor].name, '\'');
}

}  // namespace tw
