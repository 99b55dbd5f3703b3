#include "targets/ascend/graph/meetings.h"

#include <algorithm>
#include <array>

namespace tw::ascend {
namespace {

/// What a stretch of the program does before its first certain meeting, and after its last.
struct Stretch {
  std::vector<Footprint> head, tail;
  bool has_met = false;
  bool may_meet = false;
  const Op* failing = nullptr;  ///< Its last op, if the team has yet to learn whether that failed.

  void meet() {
    tail.clear();
    has_met = may_meet = true;
  }
  void add(const Stretch& next) {
    if (!has_met) head.insert(head.end(), next.head.begin(), next.head.end());
    tail.insert(tail.end(), next.tail.begin(), next.tail.end());
    may_meet |= next.may_meet;
  }
};

class Planner {
 public:
  Planner(const Program& program, const Work& work, const Sizes& sizes)
      : program_(program), work_(work), sizes_(sizes) {}

  Meetings run() {
    plan(program_.body);
    return std::move(meetings_);
  }

 private:
  Stretch plan(const Region& region) {
    Stretch stretch;
    for (const Op& op : region) {
      if (op.code == OpCode::Let || (op.code == OpCode::Declare && !may_fail(op))) continue;
      const Stretch next = plan(op);
      // What follows a check may rely on it, whatever memory they share.
      settle(stretch);
      if (conflict(program_, stretch.tail, next.head)) {
        meetings_.before.insert(&op);
        stretch.meet();
      }
      stretch.add(next);
      if (next.failing != nullptr) stretch.failing = &op;
    }
    return stretch;
  }

  void settle(Stretch& stretch) {
    if (stretch.failing == nullptr) return;
    meetings_.after_failures.insert(stretch.failing);
    stretch.failing = nullptr;
    stretch.meet();
  }

  Stretch plan(const Op& op) {
    if (op.code == OpCode::If) return plan_branches(op);
    if (op.code == OpCode::For && !op.as<Loop>().parallel) return plan_loop(op, op.as<Loop>().independent);
    if (op.code == OpCode::For && work_.units(op) == kBoth) plan_loop(op, true);
    const std::vector<Footprint> touched = work_.shared_footprints(op);
    return {touched, touched, false, false, op.code == OpCode::For && may_fail(op) ? &op : nullptr};
  }

  Stretch plan_branches(const Op& op) {
    std::array branches{plan(op.regions[0]), plan(op.regions[1])};
    const bool meets = branches[0].may_meet || branches[1].may_meet;
    Stretch both;
    for (Stretch& branch : branches) {
      if (meets) settle(branch);
      both.add(branch);
      if (branch.failing != nullptr) both.failing = &op;
    }
    return both;
  }

  Stretch plan_loop(const Op& op, bool is_independent) {
    Stretch body = plan(op.regions[0]);
    const std::set<TensorId> own = declared_in(op);
    const auto is_carried = [&](const Footprint& late) {
      return (!is_independent || own.contains(late.tensor)) &&
             std::ranges::any_of(body.head, [&](const Footprint& early) {
               return (late.writes() || early.writes()) &&
                      memory_of(program_, late.tensor) == memory_of(program_, early.tensor);
             });
    };
    const bool carries = std::ranges::any_of(body.tail, is_carried);
    if (carries || body.may_meet || !is_independent || op.as<Loop>().parallel) settle(body);
    if (carries && !body.tail.empty()) {
      meetings_.after_each_iteration.insert(&op);
      body.meet();
    }
    return body;
  }

  [[nodiscard]] bool may_fail(const Op& op) const {
    if (op.code == OpCode::Declare) return !room_for(program_[op.result], sizes_).is_enough;
    return info(op.code).group == OpGroup::Effect || std::ranges::any_of(op.regions, [&](const Region& region) {
             return std::ranges::any_of(region, [&](const Op& inner) { return may_fail(inner); });
           });
  }

  const Program& program_;
  const Work& work_;
  const Sizes& sizes_;
  Meetings meetings_;
};

}  // namespace

Meetings plan_meetings(const Program& program, const Work& work, const Sizes& sizes) {
  return Planner(program, work, sizes).run();
}

}  // namespace tw::ascend
