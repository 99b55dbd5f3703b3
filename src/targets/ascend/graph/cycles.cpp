#include "targets/ascend/graph/cycles.h"

#include <cmath>

#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"

namespace tw::ascend {

MatmulCycles matmul_cycles(const Program& program, const Op& block, const Chip& chip, std::int64_t rows,
                           std::int64_t columns, std::int64_t depth) {
  const int size = info(program[MatmulOperands(program, block).left->inputs[0]].dtype).bytes;
  const auto sums = static_cast<double>(round_up(rows, 16) * round_up(columns, 16));
  const auto run = static_cast<double>(depth * size);
  // A cycle multiplies 32 bytes into each of 16 x 16 sums, and FP32 takes two.
  return {static_cast<double>(rows + columns) * run / chip.family->rates.to_mat,
          sums * run / (16 * 16 * 32) * (size == 4 ? 2 : 1),
          sums * info(program[sink_of(block).target].dtype).bytes / chip.family->rates.from_acc};
}

Busy CycleEstimator::busy(const Region& region, std::int64_t groups) const {
  Busy total;
  for (const Op& op : region) total += busy(op, groups);
  return total;
}

Busy CycleEstimator::busy(const Op& op, std::int64_t groups) const {
  if (work_.units(op) == kScalar) return {};
  if (op.code == OpCode::Block) return block_busy(op);
  if (op.code == OpCode::If) {
    const Busy taken = busy(op.regions[0], groups);
    const Busy other = busy(op.regions[1], groups);
    return {std::max(taken.cube, other.cube), std::max(taken.vector, other.vector)};
  }
  const auto& loop = op.as<Loop>();
  const std::int64_t members = !loop.parallel ? 1 : loop.parallel == ExecutionScope::VectorCore ? 2 * groups : groups;
  const double rounds = std::ceil(static_cast<double>(sizes_.typical(loop.trips, 16)) / static_cast<double>(members));
  const Busy each = busy(op.regions[0], loop.parallel ? 1 : groups);
  return {each.cube * rounds, each.vector * rounds};
}

Busy CycleEstimator::block_busy(const Op& block) const {
  std::vector<std::int64_t> extents;
  double points = 1;
  for (const Sym& extent : block.as<Domain>().extents)
    points *= static_cast<double>(extents.emplace_back(std::max<std::int64_t>(sizes_.typical(extent, 128), 1)));
  if (is_matmul(block)) {
    const auto last = extents.end();
    const auto [loading, multiplying, storing] = matmul_cycles(program_, block, chip_, last[-3], last[-2], last[-1]);
    return {.cube = std::max({loading, multiplying, storing})};
  }
  const tl::npu::Cycles usual = chip_.family->cycles.add;
  return {.vector = static_cast<double>(block.regions[0].size()) * (points / 64 * usual.each + usual.fixed)};
}

}  // namespace tw::ascend
