#include "passes/execute/insert_barriers.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/walk.h"
#include "passes/analysis/addressing.h"
#include "passes/analysis/placements.h"

namespace tw {
namespace {

using Footprints = std::vector<Footprint>;

/// What the rest of a program must know of a run of ops.
struct Summary {
  /// A barrier that must directly follow the last op, unless the members have nothing more to do.
  struct Owed {
    bool propagates_failure = false;
    std::size_t position = 0;  ///< In the region.
  };

  Footprints head;  ///< What is accessed before the first barrier that is certain to be reached.
  Footprints tail;  ///< After the last.
  bool has_certain_barrier = false;
  bool has_barrier = false;
  std::optional<Owed> owed;

  void append(const Summary& next) {
    if (!has_certain_barrier) head.insert(head.end(), next.head.begin(), next.head.end());
    tail.insert(tail.end(), next.tail.begin(), next.tail.end());
    has_barrier |= next.has_barrier;
  }
};

bool any_inside(const Op& op, const std::function<bool(const Op&)>& holds) {
  bool found = false;
  for (const Region& region : op.regions) walk(region, [&](const Op& inner) { found = found || holds(inner); });
  return found;
}

bool may_fail(const Op& op) {
  return info(op.code).group == OpGroup::Effect || (op.code == OpCode::Declare && op.as<Storage>().checks_size());
}

/// Neither accesses memory nor relies on a check.
bool is_inert(const Op& op) { return op.code == OpCode::Let || (op.code == OpCode::Declare && !may_fail(op)); }

class BarrierPlanner {
 public:
  BarrierPlanner(const Program& program, const BarrierModel& model)
      : program_(program), model_(model), placements_(program) {}

  /// `is_last` says that the members of `scope` do nothing together after the region.
  Summary plan(Region& region, ExecutionScope scope, bool is_last) {
    Summary summary;
    Region ops = std::exchange(region, {});
    for (auto op = ops.begin(); op != ops.end(); ++op) {
      if (is_inert(*op)) {
        region.push_back(std::move(*op));
        continue;
      }
      // A matmul runs as one with the block that reads its accumulator.
      const bool has_epilogue = placements_.fills_accumulator(*op);
      Summary next = plan(*op, scope, is_last && op + 1 == ops.end());
      if (has_epilogue) next.append(plan(op[1], scope, false));
      // What follows a check may rely on it, whatever memory they share.
      settle(region, summary, scope);
      if (conflict(program_, summary.tail, next.head)) insert(region, region.size(), {scope}, op->where, summary);
      if (has_epilogue) region.push_back(std::move(*op++));
      region.push_back(std::move(*op));
      summary.append(next);
      if (next.owed) summary.owed = {next.owed->propagates_failure, region.size()};
    }
    return summary;
  }

 private:
  static void insert(Region& region, std::size_t position, Synchronisation barrier, Location where, Summary& summary) {
    region.insert(region.begin() + static_cast<std::ptrdiff_t>(position),
                  {.code = OpCode::Barrier, .attributes = barrier, .where = std::move(where)});
    summary.tail.clear();
    summary.has_certain_barrier = summary.has_barrier = true;
  }

  static void settle(Region& region, Summary& summary, ExecutionScope scope) {
    if (const std::optional<Summary::Owed> owed = std::exchange(summary.owed, std::nullopt))
      insert(region, owed->position, {scope, owed->propagates_failure}, region[owed->position - 1].where, summary);
  }

  Summary plan(Op& op, ExecutionScope scope, bool is_last) {
    if (op.code == OpCode::If) return plan_branches(op, scope, is_last);
    if (op.code == OpCode::For && !op.as<Loop>().parallel) return plan_serial_loop(op, scope);
    const Footprints accesses = placements_.footprints_in_memory(op);
    Summary summary{accesses, accesses};
    if (op.code == OpCode::For) summary.owed = plan_parallel_loop(op);
    if (op.code == OpCode::Block && sink_of(op).code == OpCode::CheckEach && !placements_.is_scalar(op))
      summary.owed = {.propagates_failure = true};
    return summary;
  }

  Summary plan_branches(Op& op, ExecutionScope scope, bool is_last) {
    std::array sides{plan(op.regions[0], scope, is_last), plan(op.regions[1], scope, is_last)};
    // A member that jumped past a barrier would leave the others waiting there.
    const bool defers = is_last || (model_.can_defer_failure && !sides[0].has_barrier && !sides[1].has_barrier);
    Summary both;
    for (std::size_t side = 0; side < sides.size(); ++side) {
      if (!defers) settle(op.regions[side], sides[side], scope);
      both.append(sides[side]);
      if (sides[side].owed && (!both.owed || sides[side].owed->propagates_failure)) both.owed = sides[side].owed;
    }
    return both;
  }

  Summary plan_serial_loop(Op& op, ExecutionScope scope) {
    Summary body = plan(op.regions[0], scope, false);
    if (!model_.can_defer_failure || body.has_barrier || !op.as<Loop>().independent || iterations_conflict(op, body))
      settle(op.regions[0], body, scope);
    separate_iterations(op, body, scope);
    return body;
  }

  /// Gives the barrier that the scope around the loop is owed.
  std::optional<Summary::Owed> plan_parallel_loop(Op& op) {
    const ExecutionScope scope = op.as<Loop>().parallel.value();
    const std::optional<BarrierModel::DynamicGroups>& groups = model_.dynamic_groups;
    const bool is_dynamic = groups && groups->scope == scope;
    bool needs_handover = false;
    if (std::ranges::count(model_.scopes, scope) > 0) {
      Summary body = plan(op.regions[0], scope, is_dynamic);
      if (!is_dynamic) settle(op.regions[0], body, scope);
      separate_iterations(op, body, is_dynamic ? groups->smallest : scope);
      needs_handover = is_dynamic && any_inside(op, [&](const Op& inner) {
                         if (inner.code == OpCode::Barrier) return inner.as<Synchronisation>().scope == scope;
                         return inner.code == OpCode::Declare && placements_.is_in_memory(inner.result);
                       });
    }
    const bool fails = any_inside(op, may_fail);
    return fails || needs_handover ? std::optional(Summary::Owed{fails}) : std::nullopt;
  }

  void separate_iterations(Op& loop, Summary& body, ExecutionScope scope) const {
    if (iterations_conflict(loop, body)) insert(loop.regions[0], loop.regions[0].size(), {scope}, loop.where, body);
  }

  /// Whether the end of one iteration conflicts with the start of the next, or with the next user of its shared memory.
  [[nodiscard]] bool iterations_conflict(const Op& loop, const Summary& body) const {
    const std::set<TensorId> own = declared_in(loop);
    return std::ranges::any_of(body.tail, [&](const Footprint& late) {
      if (own.contains(late.tensor) && placements_[late.tensor].shared_bytes > 0) return true;
      if (!own.contains(late.tensor) && loop.as<Loop>().independent) return false;
      return std::ranges::any_of(body.head, [&](const Footprint& early) {
        return (late.writes() || early.writes()) &&
               memory_of(program_, late.tensor) == memory_of(program_, early.tensor);
      });
    });
  }

  const Program& program_;
  const BarrierModel& model_;
  Placements placements_;
};

}  // namespace

void insert_barriers(Program& program, const BarrierModel& model) {
  BarrierPlanner(program, model).plan(program.body, ExecutionScope::Device, true);
}

}  // namespace tw
