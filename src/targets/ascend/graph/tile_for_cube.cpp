#include <utility>

#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "passes/common/editing.h"
#include "support/text.h"
#include "targets/ascend/graph/cycles.h"
#include "targets/ascend/graph/matrices.h"
#include "targets/ascend/graph/passes.h"

namespace tw::ascend {
namespace {

class CubeTiler {
 public:
  CubeTiler(Program& program, const Chip& chip, const std::vector<Example>& examples)
      : program_(program), chip_(chip), sizes_(program, examples) {}

  /// `outer_tasks` is how many ways the loops around the region can already be shared.
  void visit(Region& region, std::int64_t outer_tasks) {
    for (Op& op : std::exchange(region, {})) {
      if (is_matmul(op)) {
        tile_matmul(std::move(op), outer_tasks, region);
        continue;
      }
      const auto* loop = std::get_if<Loop>(&op.attributes);
      const std::int64_t tasks = loop != nullptr && loop->independent ? times(outer_tasks, loop->trips) : outer_tasks;
      if (op.code != OpCode::Block) {
        for (Region& inner : op.regions) visit(inner, tasks);
      }
      region.push_back(std::move(op));
    }
  }

 private:
  [[nodiscard]] std::int64_t times(std::int64_t tasks, const Sym& trips) const {
    return std::min<std::int64_t>(tasks * std::max<std::int64_t>(sizes_.typical(trips, 8), 1), 1 << 20);
  }

  /// The lengths of a tile along each axis but K.
  std::vector<std::int64_t> lengths_for(const Op& block, std::int64_t tasks) {
    constexpr std::int64_t kShortestSide = 64;
    const Shape& extents = block.as<Domain>().extents;
    const CubeTiles tiles = cube_tiles(program_, block, chip_);
    std::vector<std::int64_t> lengths(extents.size() - 3, 1);
    lengths.insert(lengths.end(), {tiles.rows[1], tiles.columns[1]});
    if (block.hints && !block.hints->matrix.lengths.empty()) {
      report(block, tiles);
      return lengths;
    }
    if (gains_from_half_tiles(block, tiles)) lengths.back() /= 2;
    // Smaller tiles load more in all, but leave no core idle.
    while (true) {
      std::int64_t total = tasks;
      for (std::size_t axis = 0; axis < lengths.size(); ++axis)
        total = times(total, ceil_div(extents[axis], lengths[axis]));
      std::int64_t& longer =
          std::max(lengths.back(), lengths.end()[-2]) == lengths.back() ? lengths.back() : lengths.end()[-2];
      if (2 * total > chip_.cube_cores || longer <= kShortestSide) return lengths;
      longer = round_up(longer / 2, 32);
    }
  }

  /// Two tiles of half the width fit L0C, so one is stored while the next is multiplied. That pays if K is short.
  [[nodiscard]] bool gains_from_half_tiles(const Op& block, const CubeTiles& tiles) const {
    const std::int64_t rows = tiles.rows[1];
    const std::int64_t columns = tiles.columns[1];
    if (2 * rows * columns * 4 <= chip_.family->usable(Memory::Acc) || columns % 64 != 0) return false;
    const std::int64_t depth = sizes_.typical(block.as<Domain>().extents.back(), 1024);
    const MatmulCycles whole = matmul_cycles(program_, block, chip_, rows, columns, depth);
    const MatmulCycles half = matmul_cycles(program_, block, chip_, rows, columns / 2, depth);
    return 2 * std::max({half.loading, half.multiplying, half.storing}) <
           0.9 * std::max(whole.loading, whole.multiplying + whole.storing);
  }

  void report(const Op& block, const CubeTiles& tiles) {
    const Location& where = block.where;
    if (tiles.obstacle.empty()) return;
    const std::string sizes = cat('[', join(tiles.rows), "], [", join(tiles.k), "], [", join(tiles.columns), ']');
    if (block.hints->matrix.strength == TileHint::Strength::Forced) {
      throw Error(ErrorKind::Value,
                  cat("the forced cube tile does not suit ", chip_.name, ": ", tiles.obstacle, ". ", sizes, " does"),
                  where);
    }
    remark(program_, where, cat("the cube tile is ", sizes, ", and not as suggested: ", tiles.obstacle));
  }

  void tile_matmul(Op block, std::int64_t outer_tasks, Region& out) {
    const Shape extents = block.as<Domain>().extents;
    const std::vector<std::int64_t> lengths = lengths_for(block, outer_tasks);
    Region* inner = &out;
    if (!provably_le(1, extents.back())) {
      inner = out.emplace_back(Op{.code = OpCode::If,
                                  .attributes = Formula{lt(0, extents.back())},
                                  .regions = {Region(), empty_sums(block)},
                                  .where = block.where})
                  .regions.data();
    }
    for (int axis = 0; axis < std::ssize(lengths); ++axis) {
      const std::int64_t length = lengths[axis];
      if (provably_le(extents[axis], length)) continue;
      Op& loop = inner->emplace_back(make_independent_loop("tile", ceil_div(extents[axis], length), block.where));
      const Sym start = loop.as<Loop>().index * length;
      narrow_block(block, axis, start, clamp(extents[axis] - start, 1, length));
      inner = loop.regions.data();
    }
    inner->push_back(std::move(block));
  }

  /// What a matmul does when K is zero.
  Region empty_sums(const Op& block) {
    const Op& sink = sink_of(block);
    const Sym overwrites = logical_not(sink.as<Access>().adds);
    if (overwrites == 0) return {};
    const Shape& extents = block.as<Domain>().extents;
    Region body;
    const Op zero{.code = OpCode::Constant, .attributes = Literal{}, .where = block.where};
    const TensorId value = append(program_, body, zero, program_[sink.target].dtype);
    body.push_back(make_store(sink.target, value, sink.as<Access>().index, block.where));
    Region fill{{.code = OpCode::Block,
                 .attributes = Domain{Shape(extents.begin(), extents.end() - 1)},
                 .regions = {std::move(body)},
                 .where = block.where}};
    if (overwrites == 1) return fill;
    return {{.code = OpCode::If, .attributes = Formula{overwrites}, .regions = {fill, Region()}, .where = block.where}};
  }

  Program& program_;
  const Chip& chip_;
  Sizes sizes_;
};

}  // namespace

void tile_for_cube(Program& program, const Chip& chip, const std::vector<Example>& examples) {
  CubeTiler(program, chip, examples).visit(program.body, 1);
}

}  // namespace tw::ascend
