#include "passes/block/share_phases.h"

#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/dependence.h"
#include "passes/common/editing.h"

namespace tw {
namespace {

constexpr std::size_t kMostTasks = 8;
constexpr std::size_t kMostAccesses = 64;

/// Work that cannot fail, and is not known to be trifling.
bool is_task(const Op& op, const Machine& machine) {
  if (op.code == OpCode::Block) {
    return op.regions[0].back().code != OpCode::CheckEach &&
           !provably_le(product(op.as<Domain>().extents), machine.tile_elements);
  }
  if (op.code != OpCode::For) return false;
  bool can_fail = false;
  walk(op.regions[0], [&](const Op& inner) { can_fail |= info(inner.code).group == OpGroup::Effect; });
  return !can_fail && !op.as<Loop>().inspected;
}

class Phase {
 public:
  bool try_to_add(const Program& program, Op& op) {
    const std::vector<Footprint> touched = footprints(program, op);
    if (!tasks_.empty() && (tasks_.size() == kMostTasks || touched.size() + touched_.size() > kMostAccesses ||
                            conflict(program, touched_, touched))) {
      return false;
    }
    touched_.insert(touched_.end(), touched.begin(), touched.end());
    tasks_.push_back(std::move(op));
    return true;
  }

  /// Several tasks become a loop with a branch for each.
  void close(Region& out) {
    if (tasks_.size() == 1) out.push_back(std::move(tasks_[0]));
    if (tasks_.size() > 1) {
      Op& loop = out.emplace_back(make_independent_loop("task", std::ssize(tasks_), tasks_[0].where));
      loop.as<Loop>().origin = Loop::Origin::Phase;
      for (Op& task : tasks_) {
        Op& branch =
            loop.regions[0].emplace_back(Op{.code = OpCode::If, .regions = {Region(), Region()}, .where = task.where});
        branch.attributes = Formula{eq(loop.as<Loop>().index, &task - tasks_.data())};
        branch.regions[0].push_back(std::move(task));
      }
    }
    tasks_.clear();
    touched_.clear();
  }

 private:
  Region tasks_;
  std::vector<Footprint> touched_;
};

void share_in(const Program& program, Region& region, const Machine& machine) {
  Region out;
  Phase phase;
  for (Op& op : region) {
    const auto* loop = std::get_if<Loop>(&op.attributes);
    // A loop that is shared out has work for everyone already.
    if (op.code == OpCode::If || (loop != nullptr && !loop->independent && !loop->inspected)) {
      for (Region& inner : op.regions) share_in(program, inner, machine);
    }
    if (is_task(op, machine)) {
      if (phase.try_to_add(program, op)) continue;
      phase.close(out);
      phase.try_to_add(program, op);
      continue;
    }
    if (op.code != OpCode::Declare && op.code != OpCode::Let) phase.close(out);
    out.push_back(std::move(op));
  }
  phase.close(out);
  region = std::move(out);
}

}  // namespace

void share_phases(Program& program, const Machine& machine) { share_in(program, program.body, machine); }

}  // namespace tw
