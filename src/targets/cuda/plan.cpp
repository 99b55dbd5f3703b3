#include "targets/cuda/plan.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/matmuls.h"
#include "passes/common/editing.h"

namespace tw::cuda {
namespace {

void find_epilogues(const Program& program, std::span<const int> uses, const Region& region, Plan& plan) {
  for (std::size_t position = 0; position < region.size(); ++position) {
    const Op& op = region[position];
    if (std::optional<Epilogue> epilogue = find_epilogue(program, uses, region, position)) {
      plan.epilogues.emplace(&op, std::move(*epilogue));
      plan.fused_sums.insert(sink_of(op).target);
    }
    if (op.code == OpCode::Block) continue;
    for (const Region& inner : op.regions) find_epilogues(program, uses, inner, plan);
  }
}

/// Whether an iteration is steps that depend on each other, each too small to repay a barrier between blocks.
bool suits_one_block(const Op& loop, const Plan& plan) {
  constexpr std::int64_t kMostInnerTrips = 32;
  constexpr std::int64_t kMostSums = 1 << 16;
  bool is_small = true;
  int steps = 0;
  walk(loop.regions[0], [&](const Op& op) {
    if (op.code == OpCode::For && op.as<Loop>().independent)
      is_small &= provably_le(op.as<Loop>().trips, kMostInnerTrips);
    if (op.code == OpCode::For && !op.as<Loop>().independent) ++steps;
    if (op.code == OpCode::Block && !plan.variables.is_scalar(op) && !plan.epilogues.contains(&op)) ++steps;
    if (!is_matmul(op)) return;
    const Shape& sides = op.as<Domain>().extents;
    is_small &=
        most_bytes({.dtype = DType::U8, .shape = {sides.begin(), sides.end() - 1}}).value_or(INT64_MAX) <= kMostSums;
  });
  return steps > 1 && (is_small || loop.as<Loop>().origin == Loop::Origin::Tiling);
}

void share_out(const Region& region, bool is_alone, Plan& plan) {
  for (const Op& op : region) {
    if (op.code == OpCode::Block) continue;
    Sharing sharing = Sharing::InOrder;
    if (op.code == OpCode::For) {
      if (op.as<Loop>().independent && !is_alone)
        sharing = suits_one_block(op, plan) ? Sharing::Singly : Sharing::InTeams;
      plan.sharing[&op] = sharing;
    }
    for (const Region& inner : op.regions) share_out(inner, is_alone || sharing == Sharing::Singly, plan);
  }
}

}  // namespace

void plan_sharing(const Program& program, Plan& plan) { share_out(program.body, false, plan); }

Plan::Plan(const Program& program) : variables(program, [](OpCode, DType) { return true; }) {
  find_epilogues(program, count_private_uses(program), program.body, *this);
  plan_sharing(program, *this);
  plan_memory(program, *this);
  plan_barriers(program, *this);
}

}  // namespace tw::cuda
