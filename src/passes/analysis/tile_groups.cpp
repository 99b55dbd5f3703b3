#include "passes/analysis/tile_groups.h"

#include <algorithm>
#include <map>

#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"

namespace tw {
namespace {

/// Both keep the search linear in the size of the program.
constexpr int kMostBlocksPassed = 8;
constexpr std::size_t kMostMembers = 64;

/// A footprint, with its position in each dim, or set of dims, where the tiled axis alone tells its elements apart.
struct Slice {
  Footprint footprint;
  std::map<unsigned, Sym> keys;
};

bool stays_below(const Sym& offset, const Sym& limit, const Shape& extents) {
  std::vector<Sym> point;
  for (const Sym& extent : extents) point.push_back(Sym::symbol("point", 0, extent - 1));
  const Sym anywhere = substitute_axes(offset, point);
  return provably_le(0, anywhere) && provably_le(anywhere + 1, limit);
}

Slice slice_along(const Program& program, const Footprint& footprint, int axis) {
  Slice slice{footprint, {}};
  const auto add_key = [&](unsigned dims) {
    if (std::ranges::any_of(footprint.indirect_dims, [&](unsigned dim) { return ((dims >> dim) & 1U) != 0; })) return;
    const Sym position = position_in(program[footprint.tensor].shape, footprint.index, dims);
    const std::optional<Sym> step = slope(position, Sym::axis(axis));
    if (!step || !step->constant() || *step == 0) return;
    const Sym rest = position - *step * Sym::axis(axis);
    if (rest.axes() == 0) {
      slice.keys[dims] = rest + *step * Sym::axis(0);
    } else if (stays_below(rest, *step, footprint.extents)) {
      // Each position along the axis has a run of its own. No plain key mentions a second axis.
      slice.keys[dims] = *step * Sym::axis(0) + Sym::axis(1);
    }
  };
  const unsigned dims = dims_along(footprint.index, axis);
  for (unsigned dim = 1; dim <= dims; dim <<= 1U) {
    if ((dims & dim) != 0) add_key(dim);
  }
  if (slice.keys.empty()) add_key(dims);
  return slice;
}

/// Whether an element that both touch is in the same tile for both.
bool aligned(const Slice& a, const Slice& b) {
  return a.footprint.tensor == b.footprint.tensor && std::ranges::find_first_of(a.keys, b.keys) != a.keys.end();
}

/// The level at which an axis of a matmul is split. Its K has none.
TileLevel level_of(const MatmulOperands& matmul, int axis) {
  if (axis == matmul.columns) return TileLevel::Columns;
  return axis == matmul.rows || axis == matmul.more_rows ? TileLevel::Rows : TileLevel::Batches;
}

std::vector<int> splittable_axes(const Program& program, const TileItem& item, TileLevel level) {
  if (sink_of(item.op).code == OpCode::CheckEach) return {};
  const auto& domain = item.op.as<Domain>();
  if (level == TileLevel::Sums && !domain.forced_tile.empty()) return {};
  const std::vector<Footprint> touched = footprints(program, item.op);
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(domain.extents); ++axis) {
    if (((item.tiled >> axis) & 1U) != 0 || provably_le(domain.extents[axis], 1)) continue;
    if (domain.reduces(axis)) {
      if (item.may_sum_by_tiles) axes.push_back(axis);
      continue;
    }
    if (domain.forced(axis) == Domain::kWhole || (is_matmul(item.op) && level_of({program, item.op}, axis) != level))
      continue;
    const bool tiles_write_apart = std::ranges::all_of(touched, [&](const Footprint& access) {
      const Slice slice = slice_along(program, access, axis);
      return !access.writes() || aligned(slice, slice);
    });
    if (tiles_write_apart) axes.push_back(axis);
  }
  // Rows are split before the axis that vectors run along, which is split only when nothing else is left.
  if (axes.size() > 1 && !splits_matmuls(level)) std::erase(axes, vector_axis(program, item.op));
  return axes;
}

/// The engine blocks the rows and columns of a lone matmul itself.
bool is_worth_a_loop(const Program& program, std::span<const TileItem> items, const TileGroup& group, TileLevel level) {
  if (level == TileLevel::Sums) {
    return group.members.size() > 1 && std::ranges::any_of(group.members, [&](const TileGroup::Member& member) {
             return items[member.position].op.as<Domain>().reduces(member.axis);
           });
  }
  return level == TileLevel::Vectors || std::ranges::any_of(group.members, [&](const TileGroup::Member& member) {
           const Op& block = items[member.position].op;
           if (!is_matmul(block)) return false;
           return level == TileLevel::Batches || group.members.size() > 1 ||
                  block.as<Domain>().forced(member.axis) > 0 ||
                  (level == TileLevel::Rows && MatmulOperands(program, block).computes_right);
         });
}

class GroupBuilder {
 public:
  GroupBuilder(const Program& program, std::span<const TileItem> items, TileLevel level)
      : program_(program), items_(items), level_(level) {}

  TileGroup grow_from(int axis) {
    join(0, axis);
    int passed = 0;
    for (std::size_t position = 1; position < items_.size() && group_.members.size() < kMostMembers; ++position) {
      const Op& op = items_[position].op;
      if (op.code == OpCode::For || op.code == OpCode::If) break;
      if (op.code == OpCode::Block && try_to_join(position)) continue;
      if (op.code == OpCode::Block && ++passed > kMostBlocksPassed) break;
      const std::vector<Footprint> touched = footprints(program_, op);
      if (std::ranges::all_of(touched, [&](const Footprint& access) { return rivals(access).empty(); })) continue;
      // What uses a sum often comes before the rest of the rows' work.
      if (level_ != TileLevel::Sums || op.code != OpCode::Block || sink_of(op).code == OpCode::CheckEach) break;
      group_.deferred.push_back(position);
      for (const Footprint& access : touched) slices_[memory_of(program_, access.tensor)].push_back({access, {}});
    }
    return group_;
  }

 private:
  /// The group's accesses whose order with this one matters.
  std::vector<const Slice*> rivals(const Footprint& access) {
    std::vector<const Slice*> found;
    for (const Slice& slice : slices_[memory_of(program_, access.tensor)]) {
      if (conflict(program_, std::span(&access, 1), std::span(&slice.footprint, 1))) found.push_back(&slice);
    }
    return found;
  }

  bool try_to_join(std::size_t position) {
    const Op& block = items_[position].op;
    const std::vector<Footprint> touched = footprints(program_, block);
    std::vector<std::vector<const Slice*>> ordered;
    for (const Footprint& access : touched) ordered.push_back(rivals(access));
    const bool depends = std::ranges::any_of(ordered, [](const auto& slices) { return !slices.empty(); });
    for (const int axis : splittable_axes(program_, items_[position], level_)) {
      bool fits = depends || is_twin(block, axis);
      for (std::size_t access = 0; fits && access < touched.size(); ++access) {
        const Slice slice = slice_along(program_, touched[access], axis);
        fits = std::ranges::all_of(ordered[access], [&](const Slice* rival) { return aligned(slice, *rival); });
      }
      if (!fits) continue;
      join(position, axis);
      return true;
    }
    return false;
  }

  /// An unrelated block over the same domain usually reads the same rows, or feeds the same consumer.
  [[nodiscard]] bool is_twin(const Op& block, int axis) const {
    return std::ranges::any_of(group_.members, [&](const TileGroup::Member& member) {
      return member.axis == axis && items_[member.position].op.as<Domain>().extents == block.as<Domain>().extents;
    });
  }

  void join(std::size_t position, int axis) {
    group_.members.push_back({position, axis});
    for (const Footprint& access : footprints(program_, items_[position].op)) {
      slices_[memory_of(program_, access.tensor)].push_back(slice_along(program_, access, axis));
    }
  }

  const Program& program_;
  std::span<const TileItem> items_;
  TileLevel level_;
  TileGroup group_;
  std::map<MemoryId, std::vector<Slice>> slices_;
};

}  // namespace

TileGroup find_group(const Program& program, std::span<const TileItem> items, TileLevel level) {
  TileGroup best;
  if (items[0].op.code != OpCode::Block) return best;
  for (const int axis : splittable_axes(program, items[0], level)) {
    TileGroup group = GroupBuilder(program, items, level).grow_from(axis);
    if (group.members.size() > best.members.size() && is_worth_a_loop(program, items, group, level))
      best = std::move(group);
  }
  return best;
}

}  // namespace tw
