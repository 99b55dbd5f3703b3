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

namespace tw {
namespace {

class Tiler {
 public:
  Tiler(Program& program, const Machine& machine, TileLevel level)
      : program_(program), machine_(machine), level_(level), uses_(count_uses(program)) {}

  void tile_region(Region& region) {
    if (level_ != TileLevel::Vectors && std::ranges::none_of(region, is_matmul)) return;
    std::vector<TileItem> items;
    local_.clear();
    for (Op& op : region) {
      if (op.code == OpCode::Declare) local_.insert(op.result);
      items.push_back({std::move(op)});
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
      std::vector<TileRow> rows;
      std::size_t next = 0;
      for (const TileGroup::Member& member : group.members) {
        while (next < member.position) before.push_back(std::move(items[next++]));
        rows.push_back({std::move(items[next++]), member.axis});
      }
      tile_items(before, out);
      tile_rows(std::move(rows), out);
      items = items.subspan(next);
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
    Op loop = make_independent_loop("tile", ceil_div(total, length), where);
    const Sym start = loop.as<Loop>().index * length;
    const std::map<TensorId, int> temporaries = find_temporaries(rows);
    for (TileRow& row : rows)
      narrow_block(row.item.op, row.axis, start, clamp(row.extents()[row.axis] - start, 0, length));
    shrink(temporaries, rows, start, length, total, loop.regions[0]);
    tile_further(std::move(rows), loop.regions[0]);
    out.push_back(std::move(loop));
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
    for (TileItem& item : items) out.push_back(std::move(item.op));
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
      tensor.shape[dim] = dim == 0 && level_ == TileLevel::Vectors ? length : min(length, total);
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

}  // namespace

void tile_matmuls(Program& program, const Machine& machine) {
  for (const TileLevel level : {TileLevel::Batches, TileLevel::Rows, TileLevel::Columns})
    tile_at(program, machine, level);
}

void tile(Program& program, const Machine& machine) { tile_at(program, machine, TileLevel::Vectors); }

}  // namespace tw
