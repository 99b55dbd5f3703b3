#include "passes/analysis/loop_windows.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/loop_scope.h"

namespace tw {
namespace {

TensorId memory_in(const Op& access) { return access.code == OpCode::Load ? access.inputs[0] : access.target; }

bool depends_on(const Op& op, const Sym& index) {
  bool found = false;
  for_each_expression(op, [&](const Sym& value) { found |= mentions(value, index); });
  return found;
}

std::optional<Sym> unclamped_total(const Sym& extent, const Loop& loop, std::int64_t step) {
  if (!mentions(extent, loop.index)) return provably_le(step, extent) ? std::optional(loop.trips * step) : std::nullopt;
  if (slope(extent, loop.index) == Sym(-step)) return extent + loop.index * step;
  const std::span<const Sym> operands = extent.operands();
  if (extent.kind() == Sym::Kind::Max && operands.size() == 2 && std::ranges::count(operands, Sym(0)) == 1) {
    return unclamped_total(operands[operands[0] == 0 ? 1 : 0], loop, step);
  }
  if (extent.kind() != Sym::Kind::Min) return std::nullopt;
  Sym least = loop.trips * step;
  for (const Sym& operand : operands) {
    const std::optional<Sym> total = unclamped_total(operand, loop, step);
    if (!total) return std::nullopt;
    least = min(least, *total);
  }
  return least;
}

class WindowFinder {
 public:
  WindowFinder(const Program& program, const Op& loop, std::int64_t step)
      : program_(program), body_(loop.regions[0]), loop_(loop.as<Loop>()), step_(step), scope_(loop) {}

  std::optional<Windows> find() {
    for (std::size_t known = SIZE_MAX; known != windows_.axes.size() + windows_.dims.size();) {
      known = windows_.axes.size() + windows_.dims.size();
      walk(body_, [&](const Op& op) {
        if (op.code == OpCode::Block) guess(op);
      });
    }
    return holds_in(body_) ? std::optional(windows_) : std::nullopt;
  }

 private:
  void guess(const Op& block) {
    for (const Op& op : block.regions[0]) {
      const auto* access = std::get_if<Access>(&op.attributes);
      for (int dim = 0; access != nullptr && dim < std::ssize(access->index); ++dim) {
        const Sym& index = access->index[dim];
        const auto held = windows_.dims.find(memory_in(op));
        const bool along_rows = mentions(index, loop_.index) || (held != windows_.dims.end() && held->second == dim);
        if (along_rows && index.axes() != 0) windows_.axes.emplace(&block, std::countr_zero(index.axes()));
        const auto axis = windows_.axes.find(&block);
        if (axis != windows_.axes.end() && scope_.defines(memory_in(op)) && index == Sym::axis(axis->second)) {
          windows_.dims.emplace(memory_in(op), dim);
        }
      }
    }
  }

  bool holds_in(const Region& region) {
    return std::ranges::all_of(region, [&](const Op& op) {
      if (op.code == OpCode::Block) return holds_for_block(op);
      if (op.code == OpCode::Declare) return only_rows_vary(program_[op.result].shape, dim_of(op.result));
      if (op.code == OpCode::ReadScalar && dim_of(op.inputs[0]) >= 0) return false;
      return !depends_on(op, loop_.index) &&
             std::ranges::all_of(op.regions, [&](const Region& inner) { return holds_in(inner); });
    });
  }

  bool holds_for_block(const Op& block) {
    const auto found = windows_.axes.find(&block);
    const int axis = found == windows_.axes.end() ? -1 : found->second;
    const auto& domain = block.as<Domain>();
    if (!only_rows_vary(domain.extents, axis)) return false;
    const Op& sink = sink_of(block);
    const bool adds_slices =
        sink.code == OpCode::MatmulInto && sink.as<Access>().adds == 1 && !scope_.defines(sink.target);
    if (axis >= 0 && ((domain.reduces(axis) && !adds_slices) || !total_rows(domain.extents[axis], loop_, step_)))
      return false;
    return std::ranges::all_of(block.regions[0], [&](const Op& op) {
      if (op.code == OpCode::CheckEach) return false;
      const auto* access = std::get_if<Access>(&op.attributes);
      const int dim = access == nullptr ? -1 : dim_of(memory_in(op));
      if (axis < 0) return dim < 0 && !depends_on(op, loop_.index);
      if (access != nullptr && mentions(access->count, loop_.index)) return false;
      if (access != nullptr && scope_.defines(memory_in(op))) return holds_for_own(op, dim, Sym::axis(axis));
      bool slides = true;
      const Substitution as_rows{{loop_.index.id(), 0}, {axis, Sym::axis(axis) + loop_.index * step_}};
      for_each_expression(op, [&](const Sym& value) { slides &= substitute(value, as_rows) == value; });
      return slides;
    });
  }

  [[nodiscard]] bool holds_for_own(const Op& op, int dim, const Sym& row) const {
    const auto& access = op.as<Access>();
    if (dim < 0 ? op.code != OpCode::Load : access.is_indirect(dim)) return false;
    for (int other = 0; other < std::ssize(access.index); ++other) {
      const Sym& index = access.index[other];
      if (other == dim ? index != row : mentions(index, row) || mentions(index, loop_.index)) return false;
    }
    return true;
  }

  [[nodiscard]] bool only_rows_vary(const Shape& shape, int rows) const {
    for (int dim = 0; dim < std::ssize(shape); ++dim) {
      if (dim != rows && mentions(shape[dim], loop_.index)) return false;
    }
    return true;
  }

  [[nodiscard]] int dim_of(TensorId tensor) const {
    const auto found = windows_.dims.find(tensor);
    return found == windows_.dims.end() ? -1 : found->second;
  }

  const Program& program_;
  const Region& body_;
  const Loop& loop_;
  std::int64_t step_;
  LoopScope scope_;
  Windows windows_;
};

/// The blocks and own tensors that differ between iterations.
struct Varying {
  explicit Varying(const Op& loop) {
    const LoopScope scope(loop);
    const Sym& index = loop.as<Loop>().index;
    const auto varies = [&](const Op& op) {
      return depends_on(op, index) ||
             (std::holds_alternative<Access>(op.attributes) && tensors.contains(memory_in(op)));
    };
    for (std::size_t known = SIZE_MAX; known != blocks.size();) {
      known = blocks.size();
      walk(loop.regions[0], [&](const Op& block) {
        if (block.code != OpCode::Block || !(varies(block) || std::ranges::any_of(block.regions[0], varies))) return;
        blocks.insert(&block);
        if (const TensorId target = block.regions[0].back().target; scope.defines(target)) tensors.insert(target);
      });
    }
  }

  std::set<const Op*> blocks;
  std::set<TensorId> tensors;
};

bool add_unit_axis(Op& block, const Sym& index, const std::set<TensorId>& with_rows) {
  Domain& domain = block.as<Domain>();
  if (std::ssize(domain.extents) + 1 >= Sym::kMaxAxes) return false;
  Sym rows = 1;
  Substitution moved{{index.id(), index + Sym::axis(0)}};
  for (int axis = 0; axis < std::ssize(domain.extents); ++axis) {
    Sym& extent = domain.extents[axis];
    // An extent of one or none says whether this row exists.
    if (mentions(extent, index) && !domain.reduces(axis) && provably_le(extent, 1))
      rows = min(rows, std::exchange(extent, 1));
    moved[axis] = Sym::axis(axis + 1);
  }
  domain.extents.insert(domain.extents.begin(), rows);
  domain.reduction_axes <<= 1U;
  if (!domain.forced_tile.empty()) domain.forced_tile.insert(domain.forced_tile.begin(), 0);
  for (Op& op : block.regions[0]) {
    rewrite_expressions(op, [&](const Sym& value) { return substitute(value, moved); });
    auto* access = std::get_if<Access>(&op.attributes);
    if (access == nullptr || !with_rows.contains(memory_in(op))) continue;
    access->index.insert(access->index.begin(), Sym::axis(0));
    for (int& dim : access->indirect_dims) ++dim;
  }
  return true;
}

}  // namespace

std::optional<Windows> find_windows(const Program& program, const Op& loop, std::int64_t step) {
  return WindowFinder(program, loop, step).find();
}

std::optional<Sym> total_rows(const Sym& extent, const Loop& loop, std::int64_t step) {
  const std::optional<Sym> total = provably_le(extent, step) ? unclamped_total(extent, loop, step) : std::nullopt;
  return total ? std::optional(min(*total, loop.trips * step)) : std::nullopt;
}

bool add_unit_windows(Program& program, Op& loop) {
  const Varying varying(loop);
  const Sym index = loop.as<Loop>().index;
  bool possible = true;
  walk_mutable(loop.regions[0], [&](Op& op) {
    if (varying.blocks.contains(&op)) possible &= add_unit_axis(op, index, varying.tensors);
    if (op.code == OpCode::ReadScalar && varying.tensors.contains(op.inputs[0])) possible = false;
    if (op.code != OpCode::Declare || !varying.tensors.contains(op.result)) return;
    Shape& shape = program[op.result].shape;
    for (Sym& dim : shape) dim = mentions(dim, index) && provably_le(dim, 1) ? Sym(1) : dim;
    shape.insert(shape.begin(), 1);
    possible &= std::ssize(shape) < Sym::kMaxAxes;
  });
  return possible;
}

}  // namespace tw
