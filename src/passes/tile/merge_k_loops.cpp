#include "passes/tile/merge_k_loops.h"

#include <algorithm>
#include <ranges>

#include "passes/analysis/accumulators.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/loop_scope.h"
#include "passes/analysis/matmuls.h"
#include "passes/common/editing.h"
#include "passes/tile/forward_results.h"
#include "passes/tile/merging_iterations.h"
#include "support/text.h"

namespace tw {
namespace {

/// With operands that the loop computes, K stops here, which bounds their memory.
constexpr std::int64_t kLongestComputedK = 1024;

/// Whether the body is only matmuls that add, and the work on their operands.
bool adds_matmuls(const Program& program, const Op& loop) {
  const LoopScope scope(loop);
  const auto fits = [&](const Op& op) {
    if (op.code != OpCode::Block) return op.regions.empty();
    if (!op.as<Domain>().forced_tile.empty()) return false;
    return is_matmul(op) ? accumulation_of(program, op) == Combiner::Sum && !scope.defines(sink_of(op).target)
                         : scope.defines(sink_of(op).target);
  };
  return std::ranges::any_of(loop.regions[0], is_matmul) && std::ranges::all_of(loop.regions[0], fits) &&
         !find_accumulators(program, loop).empty();
}

bool is_zero_fill(const Op& op) {
  if (op.code != OpCode::Block || op.regions[0].size() != 2 || op.regions[0][0].code != OpCode::Constant) return false;
  const auto& literal = op.regions[0][0].as<Literal>();
  return literal.real == 0 && literal.integer == 0 && is_plain_store(sink_of(op));
}

/// A matmul that adds to zeros need not read them.
void drop_zero_fill(const Program& program, Region& before, Op& matmul) {
  constexpr int kMostOpsPassed = 16;
  const Footprint sum = footprints(program, matmul).back();
  for (Op& op : before | std::views::reverse | std::views::take(kMostOpsPassed)) {
    const std::vector<Footprint> touched = footprints(program, op);
    if (std::ranges::count(touched, sum.tensor, &Footprint::tensor) == 0) continue;
    if (!is_zero_fill(op) || !box_of(sum) || box_of(touched[0]) != box_of(sum)) return;
    matmul.regions[0].back().as<Access>().adds = 0;
    before.erase(before.begin() + (&op - before.data()));
    return;
  }
}

void merge_all(Program& program, Op loop, const Windows& windows, std::int64_t step, const Sym& trips, Region& out) {
  widen_windows(program, loop, windows, step, 0, max(trips, 0), trips);
  Region& body = loop.regions[0];
  // With no trips K is empty, and only what is not along K must be kept from running.
  if (!std::ranges::all_of(body, [&](const Op& op) {
        return windows.axes.contains(&op) || op.code == OpCode::Let || op.code == OpCode::Declare;
      })) {
    append_if(out, lt(0, trips), std::move(body), loop.where);
    return;
  }
  for (Op& op : body) {
    if (is_matmul(op)) drop_zero_fill(program, out, op);
    out.push_back(std::move(op));
  }
}

bool merge(Program& program, const Op& original, const Machine& machine, Region& out) {
  for (const std::int64_t step : steps_of(original) | std::views::take(2)) {
    Op loop = copy_with_plain_indices(program, original);
    IndexChecks checks(loop);
    const std::optional<Windows> windows = find_windows(program, loop, step);
    const auto is_along_k = [&](const Op& op) {
      return !is_matmul(op) || (windows->axes.contains(&op) && op.as<Domain>().reduces(windows->axes.at(&op)));
    };
    if (!windows || !std::ranges::all_of(loop.regions[0], is_along_k)) continue;
    const std::int64_t factor = kLongestComputedK / step;
    if (!windows->dims.empty() && (factor < 2 || !machine.retiles_loops)) return false;
    if (windows->dims.empty() || provably_le(checks.passing(), factor)) {
      remark(program, loop.where, "merged: its slices of K are one matmul");
      merge_all(program, std::move(loop), *windows, step, checks.passing(), out);
    } else {
      remark(program, loop.where, cat("merged: up to ", factor, " slices of K are one matmul"));
      merge_iterations(program, loop, *windows, step, factor, checks.passing(), out);
      out.push_back(std::move(loop));
    }
    checks.append_failure(out);
    return true;
  }
  return false;
}

}  // namespace

void merge_k_loops(Program& program, const Machine& machine) {
  bool changed = false;
  for_each_region(program.body, [&](Region& region) {
    Region out;
    for (Op& op : region) {
      const bool merged = op.code == OpCode::For && adds_matmuls(program, op) && merge(program, op, machine, out);
      if (!merged) out.push_back(std::move(op));
      changed |= merged;
    }
    region = std::move(out);
  });
  if (changed) forward_results(program);
}

}  // namespace tw
