#include "passes/tile/tile.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "passes/analysis/tile_lengths.h"
#include "passes/common/editing.h"
#include "passes/tile/partial_results.h"
#include "passes/tile/split_reductions.h"

namespace tw {
namespace {

/// Whether a long sum has so few results that each tile can add to them in the cache.
bool may_sum_by_tiles(const Program& program, const Op& block, const Machine& machine) {
  constexpr std::int64_t kMostResults = 1 << 15;
  if (!is_long_reduction(program, block, machine)) return false;
  const auto& domain = block.as<Domain>();
  Sym results = 1;
  for (int axis = 0; axis < std::ssize(domain.extents); ++axis) {
    if (!domain.reduces(axis)) results = results * domain.extents[axis];
  }
  const Op& sink = sink_of(block);
  return sink.as<Access>().combiner == Combiner::Sum && is_float(program[sink.inputs[0]].dtype) &&
         typical_value(results) <= kMostResults;
}

bool sums_along_tiles(const TileRow& row) { return row.item.op.as<Domain>().reduces(row.axis); }

/// How many tiles a part has, from the shape of a block that sums along them.
Sym tiles_in_a_part(const TileRow& row, const Sym& tiles, const Sym& length, const Machine& machine) {
  constexpr std::int64_t kEnoughParts = 32;
  constexpr std::int64_t kFewestAddends = 16;  // They repay a part's own result.
  constexpr std::int64_t kMostTiles = 256;     // A longer run of additions would lose precision.
  Sym points = length;
  Sym addends = length;
  for (int axis = 0; axis < std::ssize(row.extents()); ++axis) {
    if (axis == row.axis) continue;
    points = points * row.extents()[axis];
    if (row.item.op.as<Domain>().reduces(axis)) addends = addends * row.extents()[axis];
  }
  const Sym fewest =
      max(ceil_div(kFewestAddends, max(addends, 1)), ceil_div(machine.parallel_work / 2, max(points, 1)));
  return clamp(max(ceil_div(tiles, kEnoughParts), fewest), 1, kMostTiles);
}

/// Keeps later passes from splitting some axes of a block, which have a bit each.
void keep_whole(Op& block, unsigned axes) {
  auto& domain = block.as<Domain>();
  for (std::size_t axis = 0; axis < domain.extents.size(); ++axis)
    domain.forced_tile.push_back(((axes >> axis) & 1U) != 0 ? Domain::kWhole : 0);
}

class Tiler {
 public:
  Tiler(Program& program, const Machine& machine, TileLevel level)
      : program_(program), machine_(machine), level_(level), uses_(count_uses(program)) {}

  void tile_region(Region& region) {
    const auto is_sum = [&](const Op& op) {
      return level_ == TileLevel::Sums && may_sum_by_tiles(program_, op, machine_);
    };
    if (splits_matmuls(level_) && std::ranges::none_of(region, is_matmul)) return;
    if (level_ == TileLevel::Sums && std::ranges::none_of(region, is_sum)) return;
    std::vector<TileItem> items;
    local_.clear();
    for (Op& op : region) {
      if (op.code == OpCode::Declare) local_.insert(op.result);
      const bool sums = is_sum(op);
      items.push_back({.op = std::move(op), .may_sum_by_tiles = sums});
    }
    region.clear();
    tile_items(items, region);
  }

 private:
  void tile_items(std::span<TileItem> items, Region& out) {
    while (!items.empty()) {
      const TileGroup group = find_group(program_, items, level_);
      if (group.members.empty()) {
        out.push_back(std::move(items[0].op));
        items = items.subspan(1);
        continue;
      }
      std::vector<TileItem> before;
      std::vector<TileItem> after;
      std::vector<TileRow> rows;
      std::size_t next = 0;
      for (const TileGroup::Member& member : group.members) {
        for (; next < member.position; ++next)
          (std::ranges::count(group.deferred, next) > 0 ? after : before).push_back(std::move(items[next]));
        rows.push_back({std::move(items[next++]), member.axis});
      }
      tile_items(before, out);
      tile_rows(std::move(rows), out);
      items = items.subspan(next - after.size());
      std::ranges::move(after, items.begin());
    }
  }

  void tile_rows(std::vector<TileRow> rows, Region& out) {
    const Location where = rows[0].item.op.where;
    Sym total = 0;
    for (const TileRow& row : rows) total = max(total, row.extents()[row.axis]);
    const auto [wanted, even] = tile_length(program_, machine_, rows, total, level_);
    for (TileRow& row : rows) row.item.tiled |= 1U << static_cast<unsigned>(row.axis);
    if (provably_le(total, wanted)) {
      tile_further(std::move(rows), out);
      return;
    }
    const Sym length = even ? even_length(out, total, wanted, where) : name_value(out, "tile_length", wanted, where);
    if (level_ == TileLevel::Sums) {
      tile_in_parts(std::move(rows), length, total, out);
      return;
    }
    Op loop = make_independent_loop("tile", ceil_div(total, length), where);
    fill_tile(std::move(rows), loop.as<Loop>().index * length, length, total, loop.regions[0]);
    out.push_back(std::move(loop));
  }

  /// Parts are independent, and each takes its tiles in order.
  void tile_in_parts(std::vector<TileRow> rows, const Sym& length, const Sym& total, Region& out) {
    const TileRow& first_sum = *std::ranges::find_if(rows, sums_along_tiles);
    const Location where = first_sum.item.op.where;
    const Sym tiles = ceil_div(total, length);
    const Sym most = name_value(out, "part_tiles", tiles_in_a_part(first_sum, tiles, length, machine_), where);
    const Sym parts = name_value(out, "parts", max(ceil_div(tiles, most), 0), where);
    Op outer = make_independent_loop("part", parts, where);
    const Sym number = outer.as<Loop>().index;
    Region& part = outer.regions[0];
    Op inner = make_independent_loop("tile", min(most, tiles - number * most), where);
    inner.as<Loop>().independent = false;
    Region& tile = inner.regions[0];

    std::vector<PartialSums> sums;
    for (TileRow& row : rows) {
      if (!sums_along_tiles(row)) continue;
      sums.emplace_back(program_, row.item.op, parts, out).begin_part(part);
      sums.back().begin_tile(row.item.op, tile);
    }
    fill_tile(std::move(rows), (number * most + inner.as<Loop>().index) * length, length, total, tile);
    for (PartialSums& each : sums) each.end_tile(tile);
    part.push_back(std::move(inner));
    for (PartialSums& each : sums) each.end_part(number, part);
    out.push_back(std::move(outer));
    for (PartialSums& each : sums) {
      each.combine(out);
      keep_whole(out.back(), 1);  // The parts are few beside the rows.
    }
  }

  void fill_tile(std::vector<TileRow> rows, const Sym& start, const Sym& length, const Sym& total, Region& body) {
    const std::map<TensorId, int> temporaries = find_temporaries(rows);
    for (TileRow& row : rows)
      narrow_block(row.item.op, row.axis, start, clamp(row.extents()[row.axis] - start, 0, length));
    shrink(temporaries, rows, start, length, total, body);
    tile_further(std::move(rows), body);
  }

  /// Splitting only some of the blocks again would keep them from fusing.
  void tile_further(std::vector<TileRow> rows, Region& out) {
    std::vector<TileItem> items;
    items.reserve(rows.size());
    for (TileRow& row : rows) items.push_back(std::move(row.item));
    if (find_group(program_, items, level_).members.size() == items.size()) {
      tile_items(items, out);
      return;
    }
    for (TileItem& item : items) {
      // `tile` comes later, and cannot tell that a length which is known only at run time already suits it.
      if (level_ == TileLevel::Sums) keep_whole(item.op, item.tiled);
      out.push_back(std::move(item.op));
    }
  }

  /// The tensors that no one outside a tile sees, each with the dim that follows the split axis.
  std::map<TensorId, int> find_temporaries(const std::vector<TileRow>& rows) {
    struct Seen {
      int uses = 0;
      unsigned dims = ~0U;
    };
    std::map<TensorId, Seen> seen;
    for (const TileRow& row : rows) {
      for (const Footprint& access : footprints(program_, row.item.op)) {
        unsigned dims = 0;
        for (int dim = 0; dim < std::ssize(access.index); ++dim) {
          if (!access.is_indirect(dim) && access.index[dim] == Sym::axis(row.axis))
            dims |= 1U << static_cast<unsigned>(dim);
        }
        ++seen[access.tensor].uses;
        seen[access.tensor].dims &= dims;
      }
    }
    std::map<TensorId, int> temporaries;
    for (const auto& [tensor, found] : seen) {
      if (local_.contains(tensor) && found.uses == uses_[number(tensor)] && found.dims != 0) {
        temporaries[tensor] = std::countr_zero(found.dims);
      }
    }
    return temporaries;
  }

  void shrink(const std::map<TensorId, int>& temporaries, std::vector<TileRow>& rows, const Sym& start,
              const Sym& length, const Sym& total, Region& body) {
    std::map<TensorId, TensorId> tiles;
    for (const auto& [whole, dim] : temporaries) {
      Tensor tensor = program_[whole];
      // Spare room in inner dims would multiply, and would leave gaps between the rows of a stacked matmul.
      tensor.shape[dim] = dim == 0 && !splits_matmuls(level_) ? length : min(length, total);
      const TensorId tile = tiles[whole] = declare(program_, body, tensor.dtype, tensor.shape, rows[0].item.op.where);
      program_[tile].name = tensor.name;
      local_.insert(tile);
      uses_.resize(program_.tensors.size());
      uses_[number(tile)] = uses_[number(whole)];
    }
    for (TileRow& row : rows) {
      for (Op& op : row.item.op.regions[0]) {
        TensorId& memory = op.code == OpCode::Load ? op.inputs[0] : op.target;
        if (!tiles.contains(memory)) continue;
        Sym& index = op.as<Access>().index[temporaries.at(memory)];
        index = index - start;
        memory = tiles[memory];
      }
    }
  }

  Program& program_;
  const Machine& machine_;
  TileLevel level_;
  std::vector<int> uses_;
  std::set<TensorId> local_;  ///< Declared in the region being tiled, so never carried round an outer loop.
};

void tile_at(Program& program, const Machine& machine, TileLevel level) {
  Tiler tiler(program, machine, level);
  for_each_region(program.body, [&](Region& region) { tiler.tile_region(region); });
}

void tile_sums_in(Tiler& tiler, Region& region) {
  for (Op& op : region) {
    // An independent loop already has work to share out, and its blocks are usually tiles.
    if (op.code == OpCode::If || (op.code == OpCode::For && !op.as<Loop>().independent)) {
      for (Region& inner : op.regions) tile_sums_in(tiler, inner);
    }
  }
  tiler.tile_region(region);
}

}  // namespace

void tile_sums(Program& program, const Machine& machine) {
  Tiler tiler(program, machine, TileLevel::Sums);
  tile_sums_in(tiler, program.body);
}

void tile_matmuls(Program& program, const Machine& machine) {
  for (const TileLevel level : {TileLevel::Batches, TileLevel::Rows, TileLevel::Columns})
    tile_at(program, machine, level);
}

void tile(Program& program, const Machine& machine) { tile_at(program, machine, TileLevel::Vectors); }

}  // namespace tw
