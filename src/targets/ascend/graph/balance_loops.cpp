#include <utility>

#include "ir/walk.h"
#include "passes/analysis/matmuls.h"
#include "passes/common/editing.h"
#include "passes/tile/merging_iterations.h"
#include "support/text.h"
#include "targets/ascend/graph/passes.h"

namespace tw::ascend {
namespace {

/// The rows of a box of the cube unit.
constexpr std::int64_t kBoxRows = 16;

class Balancer {
 public:
  Balancer(Program& program, const Chip& chip, const std::vector<Example>& examples)
      : program_(program), groups_(chip.cube_cores), sizes_(program, examples) {}

  /// The loops around the region run it `repeats` times, all of which the groups can share.
  void visit(Region& region, std::int64_t repeats) {
    for (Op& op : std::exchange(region, {})) {
      if (op.code == OpCode::For && op.as<Loop>().independent && !balance(op, repeats, region)) {
        const std::optional<std::int64_t> trips = op.as<Loop>().trips.constant();
        if (trips > 0 && trips < groups_ && repeats < groups_) visit(op.regions[0], repeats * *trips);
      }
      region.push_back(std::move(op));
    }
  }

 private:
  /// Whether each iteration of a loop is going to a core group, since its matmuls are too narrow to spread instead.
  [[nodiscard]] bool goes_to_groups(const Op& loop, std::int64_t repeats) const {
    constexpr std::int64_t kTileColumns = 256;
    std::int64_t tiles = 0;
    walk(loop.regions[0], [&](const Op& op) {
      if (!is_matmul(op)) return;
      const Sym& columns = op.as<Domain>().extents[MatmulOperands(program_, op).columns];
      tiles = std::max(tiles, sizes_.typical(ceil_div(columns, kTileColumns), 1));
    });
    return tiles > 0 && std::min(tiles, groups_) <= 2 * repeats * sizes_.typical(loop.as<Loop>().trips, 0);
  }

  bool balance(Op& original, std::int64_t repeats, Region& out) {
    const std::vector<std::int64_t> steps = steps_of(original);
    if (steps.empty() || steps[0] < 4 * kBoxRows || !goes_to_groups(original, repeats)) return false;
    const std::int64_t step = steps[0];
    const Sym trips = max(original.as<Loop>().trips, 1);
    // As many pieces as fit in the rounds that the loop takes anyway. Each reads its matmuls' other operands again,
    // which limits how short they may be.
    const Sym pieces = floor_div(ceil_div(trips * repeats, groups_) * groups_, repeats);
    const Sym rows = clamp(ceil_div(trips * step, pieces), round_up(step / 3, kBoxRows), step);
    if (rows.constant() > step - kBoxRows / 4) return false;

    Op loop = copy_with_plain_indices(program_, original);
    const std::optional<Windows> windows = find_windows(program_, loop, step);
    if (!windows || windows->axes.empty()) return false;
    cut_windows(program_, loop, *windows, step, name_value(out, "rows", rows, loop.where));
    remark(program_, loop.where, "retiled: the rows are shared out evenly among the core groups");
    original = std::move(loop);
    return true;
  }

  Program& program_;
  std::int64_t groups_;
  Sizes sizes_;
};

}  // namespace

void balance_loops(Program& program, const Chip& chip, const std::vector<Example>& examples) {
  Balancer(program, chip, examples).visit(program.body, 1);
}

}  // namespace tw::ascend
