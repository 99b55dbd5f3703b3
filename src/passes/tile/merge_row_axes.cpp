#include "passes/tile/merge_row_axes.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <utility>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/matmuls.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

/// The axes that are the digits of a position, from the lowest, or none if it is no such number.
std::vector<int> digits_of(Sym position, const Domain& domain) {
  std::vector<int> digits;
  for (Sym weight = 1; position != 0; weight = weight * domain.extents[digits.back()]) {
    int axis = 0;
    while (axis < std::ssize(domain.extents) && slope(position, Sym::axis(axis)) != weight) ++axis;
    if (weight == 0 || axis == std::ssize(domain.extents) || domain.reduces(axis)) return {};
    position = position - weight * Sym::axis(axis);
    digits.push_back(axis);
  }
  return digits;
}

/// The block with one axis for the digits, in the place of the first of them.
Op with_one_axis(Op block, const std::vector<int>& digits) {
  const Domain before = block.as<Domain>();
  const int kept = std::ranges::min(digits);
  Domain& domain = block.as<Domain>() = {};
  Index point(before.extents.size());
  for (int axis = 0; axis < std::ssize(point); ++axis) {
    if (axis != kept && std::ranges::count(digits, axis) > 0) continue;
    if (before.reduces(axis)) domain.reduction_axes |= 1U << domain.extents.size();
    point[axis] = Sym::axis(static_cast<int>(domain.extents.size()));
    domain.extents.push_back(before.extents[axis]);
  }
  Sym weight = 1;
  for (const int digit : digits) {
    point[digit] = floor_div(Sym::axis(kept), weight);
    weight = weight * before.extents[digit];
    if (digit != digits.back())
      point[digit] = point[digit] - floor_div(Sym::axis(kept), weight) * before.extents[digit];
  }
  domain.extents[kept] = weight;
  for (Op& op : block.regions[0]) rewrite_expressions(op, [&](const Sym& old) { return substitute_axes(old, point); });
  return block;
}

class Merger {
 public:
  Merger(Program& program, Region& region) : program_(program), region_(region) {}

  /// The batch of a batched matmul is a reshape's work just as its rows are, and is merged in the same way.
  void merge(bool is_batch) {
    for (const Op& op : region_) {
      for (const Footprint& access : footprints(program_, op)) {
        if (access.writes()) written_.insert(access.tensor);
      }
    }
    for (const Op& op : region_) {
      if (!is_matmul(op)) continue;
      const int rows = MatmulOperands(program_, op).rows;
      if (!is_batch || rows == 1) note_rows(op, is_batch ? 0 : rows);
    }
    for (std::size_t known = 0; known != rows_.size();) {
      known = rows_.size();
      for (Op& op : region_) {
        if (op.code == OpCode::Block && !has_engine(op) && !followers_.contains(&op)) follow(op);
      }
    }
    for (const Op& op : region_) {
      if (op.code == OpCode::Declare && rows_.contains(op.result)) merge_dims(op.result, rows_[op.result]);
    }
  }

 private:
  /// Finds the dims that count through the rows in what the block shares with others.
  void note_rows(const Op& block, int axis) {
    for (const Footprint& access : footprints(program_, block)) {
      const unsigned dims = dims_along(access.index, axis);
      if (written_.contains(access.tensor) &&
          position_in(program_[access.tensor].shape, access.index, dims) == Sym::axis(axis))
        rows_.try_emplace(access.tensor, dims);
    }
  }

  void follow(Op& block) {
    if (!block.as<Domain>().forced_tile.empty() || sink_of(block).code == OpCode::CheckEach) return;
    for (const Footprint& access : footprints(program_, block)) {
      if (!rows_.contains(access.tensor) || !access.indirect_dims.empty()) continue;
      const Sym row = position_in(program_[access.tensor].shape, access.index, rows_[access.tensor]);
      const std::vector<int> digits = digits_of(row, block.as<Domain>());
      if (digits.empty()) continue;
      if (digits.size() > 1) {
        Op merged = with_one_axis(block, digits);
        if (!is_no_worse(block, digits, merged)) continue;
        block = std::move(merged);
      }
      followers_.insert(&block);
      note_rows(block, std::ranges::min(digits));
      return;
    }
  }

  /// Tiles of the new axis must write apart, and divisions are cheap only outside the loop over the lanes.
  [[nodiscard]] bool is_no_worse(const Op& block, const std::vector<int>& digits, const Op& merged) const {
    const int axis = std::ranges::min(digits);
    const int lanes = vector_axis(program_, block);
    const bool is_outer = std::ranges::count(digits, lanes) == 0 &&
                          std::ranges::count(digits, transposed_axis(program_, block, lanes)) == 0;
    return std::ranges::all_of(merged.regions[0], [&](const Op& op) {
      if (op.code == OpCode::IndexValue) return is_outer || slope(op.as<Formula>().value, Sym::axis(axis));
      const auto* access = std::get_if<Access>(&op.attributes);
      if (access == nullptr) return true;
      if (!is_outer && !slope(address(program_, op), Sym::axis(axis))) return false;
      if (op.code == OpCode::Load) return true;
      const Sym row = position_in(program_[op.target].shape, access->index, dims_along(access->index, axis));
      return access->indirect_dims.empty() && row == Sym::axis(axis);
    });
  }

  /// Lets a temporary shrink to a tile of rows, if everybody goes through it by rows. Its first dim takes the others'
  /// positions, and leaves them a size of 1.
  void merge_dims(TensorId tensor, unsigned dims) {
    const auto run = dims >> static_cast<unsigned>(std::countr_zero(dims));
    if (run == 1 || (run & (run + 1)) != 0) return;
    Shape& shape = program_[tensor].shape;
    std::vector<Access*> accesses;
    for (Op& block : region_) {
      if (block.code != OpCode::Block) continue;
      for (Op& op : block.regions[0]) {
        if ((op.code == OpCode::Load ? op.inputs[0] : op.target) != tensor) continue;
        Access& access = op.as<Access>();
        if (!access.indirect_dims.empty() || !position_in(shape, access.index, dims).is_axis()) return;
        accesses.push_back(&access);
      }
    }
    if (std::ssize(accesses) != count_uses(program_)[number(tensor)]) return;
    const int first = std::countr_zero(dims);
    const int end = first + std::popcount(dims);
    for (Access* access : accesses) {
      access->index[first] = position_in(shape, access->index, dims);
      std::fill(access->index.begin() + first + 1, access->index.begin() + end, 0);
    }
    for (int dim = first + 1; dim < end; ++dim) shape[first] = shape[first] * std::exchange(shape[dim], 1);
  }

  Program& program_;
  Region& region_;
  std::set<TensorId> written_;
  std::map<TensorId, unsigned> rows_;  ///< The dims of a tensor that together count through some matmul's rows.
  std::set<const Op*> followers_;
};

}  // namespace

void merge_row_axes(Program& program) {
  for_each_region(program.body, [&](Region& region) {
    if (std::ranges::none_of(region, is_matmul)) return;
    for (const bool is_batch : {false, true}) Merger(program, region).merge(is_batch);
  });
}

}  // namespace tw
