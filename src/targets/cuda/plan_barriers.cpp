#include <algorithm>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "targets/cuda/plan.h"

namespace tw::cuda {
namespace {

using Footprints = std::vector<Footprint>;

class BarrierPlanner {
 public:
  BarrierPlanner(const Program& program, Plan& plan) : program_(program), plan_(plan) {}

  /// The team that runs a region.
  struct Team {
    int depth = 0;
    bool is_alone = false;
  };

  /// Gives what the region touches after its last certain barrier. `is_last` says that a team of several blocks does
  /// nothing more before it meets the team around it, or ends.
  Footprints plan(const Region& region, Team team, bool is_last) {
    Footprints pending;
    Footprints deferred;
    for (const Op& op : region) {
      Footprints touched = plan_.variables.shared_footprints(op);
      std::erase_if(touched, [&](const Footprint& access) { return plan_.fused_sums.contains(access.tensor); });
      if (plan_.epilogues.contains(&op)) {
        deferred = touched;
        continue;
      }
      if (op.code == OpCode::Block) touched.insert(touched.end(), deferred.begin(), deferred.end());
      if (op.code == OpCode::Block) deferred.clear();
      if (conflict(program_, pending, touched)) {
        add(plan_.sync_before, op, team);
        pending.clear();
      }
      const bool ends = is_last && &op == &region.back() && !team.is_alone;
      const bool must_meet = plan_inside(op, team, ends, touched);
      pending.insert(pending.end(), touched.begin(), touched.end());
      if (must_meet && !ends) {
        add(plan_.agree_after, op, team);
        pending.clear();
      }
    }
    return pending;
  }

 private:
  void add(std::set<const Op*>& barriers, const Op& op, Team team) {
    barriers.insert(&op);
    if (team.is_alone) return;
    plan_.barrier_depth = std::max(plan_.barrier_depth, team.depth + 1);
    ++meetings_;
  }

  /// Narrows `touched` to what is left unordered at the op's end. Returns whether the team must meet there: because
  /// only some of it may have failed, or because its parts have used barriers or memory that other parts will have
  /// next.
  bool plan_inside(const Op& op, Team team, bool is_last, Footprints& touched) {
    if (op.code == OpCode::Block) return sink_of(op).code == OpCode::CheckEach && !plan_.variables.is_scalar(op);
    if (op.code == OpCode::If) {
      touched = plan(op.regions[0], team, is_last);
      const Footprints otherwise = plan(op.regions[1], team, is_last);
      touched.insert(touched.end(), otherwise.begin(), otherwise.end());
    }
    if (op.code != OpCode::For) return false;
    const Sharing sharing = plan_.sharing.at(&op);
    const bool has_memory =
        std::ranges::any_of(declared_in(op), [&](TensorId id) { return plan_.places.contains(id); });
    if (sharing == Sharing::InOrder) {
      const Footprints left = plan(op.regions[0], team, false);
      if (has_memory || (!op.as<Loop>().independent && is_carried(left, touched))) {
        if (!left.empty()) add(plan_.sync_after_iteration, op, team);
        touched.clear();
      }
      return false;
    }
    const int meetings = meetings_;
    plan(op.regions[0], {team.depth + 1, sharing == Sharing::Singly}, true);
    if (has_memory) plan_.sync_after_iteration.insert(&op);
    return may_fail(op) || (sharing == Sharing::InTeams && (has_memory || meetings_ != meetings));
  }

  [[nodiscard]] bool is_carried(const Footprints& late, const Footprints& early) const {
    return std::ranges::any_of(late, [&](const Footprint& a) {
      return std::ranges::any_of(early, [&](const Footprint& b) {
        return (a.writes() || b.writes()) && memory_of(program_, a.tensor) == memory_of(program_, b.tensor);
      });
    });
  }

  [[nodiscard]] bool may_fail(const Op& loop) const {
    bool fails = false;
    walk(loop.regions[0], [&](const Op& op) {
      const auto place = op.code == OpCode::Declare ? plan_.places.find(op.result) : plan_.places.end();
      const bool is_unbounded =
          place != plan_.places.end() && place->second.slab >= 0 && !plan_.slabs[place->second.slab].bytes;
      fails |= is_unbounded || info(op.code).group == OpGroup::Effect;
    });
    return fails;
  }

  const Program& program_;
  Plan& plan_;
  int meetings_ = 0;
};

}  // namespace

void plan_barriers(const Program& program, Plan& plan) { BarrierPlanner(program, plan).plan(program.body, {}, true); }

}  // namespace tw::cuda
