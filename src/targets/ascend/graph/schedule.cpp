#include <algorithm>
#include <utility>

#include "ir/walk.h"
#include "passes/common/editing.h"
#include "targets/ascend/graph/cycles.h"
#include "targets/ascend/graph/passes.h"
#include "targets/ascend/graph/units.h"

namespace tw::ascend {
namespace {

class Scheduler {
 public:
  Scheduler(Program& program, const Chip& chip, const std::vector<Example>& examples)
      : program_(program), sizes_(program, examples), work_(program), estimator_(program, chip, sizes_, work_) {}

  /// `groups` core groups run the region, `outer_tasks` times with no barrier between.
  void schedule(Region& region, std::int64_t groups, std::int64_t outer_tasks) {
    Region ops = std::exchange(region, {});
    Region small;
    for (auto op = ops.begin(); op != ops.end(); ++op) {
      if (work_.units(*op) == kVector && small.empty() && is_one_task(std::span(op, ops.end()))) {
        small.assign(std::move_iterator(op), std::move_iterator(ops.end()));
        break;
      }
      const bool joins =
          work_.units(*op) == kVector ? is_one_task(std::span(op, 1)) : op->code == OpCode::Check && !small.empty();
      if (joins) {
        small.push_back(std::move(*op));
        continue;
      }
      if (op->code != OpCode::Let && op->code != OpCode::Declare) add_task(small, region);
      add(std::move(*op), region, groups, outer_tasks);
    }
    add_task(small, region);
  }

 private:
  /// How many iterations or tiles that need these units could run at once.
  [[nodiscard]] std::int64_t breadth(const Op& op, Units units) const {
    if (op.code == OpCode::Block) return (work_.units(op) & units) != 0 ? 1 : 0;
    std::int64_t widest = 0;
    for (const Region& region : op.regions) {
      for (const Op& inner : region) widest = std::max(widest, breadth(inner, units));
    }
    const bool spreads = op.code == OpCode::For && op.as<Loop>().independent;
    return spreads ? std::min<std::int64_t>(widest * trips(op), 1 << 30) : widest;
  }

  [[nodiscard]] std::int64_t trips(const Op& loop) const {
    return std::max<std::int64_t>(sizes_.typical(loop.as<Loop>().trips, 16), 1);
  }

  /// Work with nothing to share runs on one vector core, where it needs no barrier and its values stay in UB.
  [[nodiscard]] bool is_one_task(std::span<const Op> ops) const {
    std::set<TensorId> own;
    return std::ranges::all_of(ops, [&](const Op& op) {
      if (op.code == OpCode::Condition) return false;  // Every core must learn it.
      own.merge(declared_in(op));
      if (op.code == OpCode::Declare) own.insert(op.result);
      // A loop over a dynamic size is short only in the example, so it stays shared.
      const bool may_be_long =
          op.code == OpCode::For && op.as<Loop>().independent && !provably_le(op.as<Loop>().trips, 1);
      return (work_.units(op) & kCube) == 0 && !may_be_long && breadth(op, kVector) <= 1 &&
             std::ranges::none_of(footprints(program_, op), [&](const Footprint& access) {
               return access.writes() && work_.is_in_register(access.tensor) && !own.contains(access.tensor);
             });
    });
  }

  static ExecutionScope scope_for(Units units) {
    using enum ExecutionScope;
    return units == kBoth ? CoreGroup : units == kCube ? CubeCore : VectorCore;
  }

  void add_task(Region& ops, Region& out) const {
    if (ops.empty()) return;
    Op& task = out.emplace_back(make_independent_loop("task", 1, ops[0].where));
    task.as<Loop>().parallel = scope_for(work_.units(ops));
    task.regions[0] = std::exchange(ops, {});
  }

  void add(Op op, Region& out, std::int64_t groups, std::int64_t outer_tasks) {
    const Units units = work_.units(op);
    if (units != kScalar && op.code == OpCode::Block) {
      Region alone{std::move(op)};
      add_task(alone, out);
      return;
    }
    if (units != kScalar && op.code == OpCode::If) {
      for (Region& branch : op.regions) schedule(branch, groups, outer_tasks);
    } else if (units != kScalar) {
      schedule_loop(op, units, groups, outer_tasks);
    }
    out.push_back(std::move(op));
  }

  void schedule_loop(Op& op, Units units, std::int64_t groups, std::int64_t outer_tasks) {
    // With this many for each member, a last round that is not full costs little.
    constexpr std::int64_t kRounds = 8;
    Region& body = op.regions[0];
    if (!op.as<Loop>().independent || (units == kBoth && groups == 1)) {
      schedule(body, groups, 1);
      return;
    }
    const std::int64_t members = units == kVector ? 2 * groups : groups;
    const std::int64_t tasks = outer_tasks * trips(op);
    const std::int64_t inside = breadth(op, units == kVector ? kVector : kCube) / trips(op);
    if (inside > 1 && tasks < kRounds * members && needs_no_barrier(body)) {
      schedule(body, groups, tasks);
    } else if (units == kBoth ? cycles(body, groups) * static_cast<double>(tasks) < cycles_on_groups(op, tasks, groups)
                              : std::min(inside, members) > 2 * tasks || (tasks == 1 && breadth(op, kBoth) > 2)) {
      schedule(body, groups, 1);
    } else {
      op.as<Loop>().parallel = scope_for(units);
      if (units == kBoth) schedule(body, 1, 1);
    }
  }

  /// If each of that many iterations of a loop went to one group.
  [[nodiscard]] double cycles_on_groups(const Op& loop, std::int64_t tasks, std::int64_t groups) const {
    const std::int64_t rounds = round_up(tasks, groups) / groups;
    return cycles(loop.regions[0], 1) * static_cast<double>(rounds);
  }

  /// Roughly, if the groups shared a region as well as they can, with a barrier after each piece of work.
  [[nodiscard]] double cycles(const Region& region, std::int64_t groups) const {
    double total = 0;
    for (const Op& op : region) {
      const Units units = work_.units(op);
      if (units == kScalar) continue;
      if (op.code == OpCode::If) {
        total += std::max(cycles(op.regions[0], groups), cycles(op.regions[1], groups));
      } else if (units != kBoth) {
        const std::int64_t sharing = std::min(breadth(op, units), units == kVector ? 2 * groups : groups);
        total += estimator_.busy(op, 1).longer() / static_cast<double>(sharing) + barrier_cycles(groups);
      } else {
        const double in_turn = cycles(op.regions[0], groups) * static_cast<double>(trips(op));
        const bool spreads = groups > 1 && op.as<Loop>().independent;
        total +=
            spreads ? std::min(in_turn, cycles_on_groups(op, trips(op), groups) + barrier_cycles(groups)) : in_turn;
      }
    }
    return total;
  }

  /// Whether the cores could share the loops in a region, run after run, and never wait for each other.
  [[nodiscard]] bool needs_no_barrier(const Region& region) const {
    std::vector<Footprint> earlier;
    return std::ranges::all_of(region, [&](const Op& op) {
      if (op.code == OpCode::Declare) return work_.is_in_register(op.result);
      const std::vector<Footprint> touched = work_.footprints_in_memory(op);
      if (conflict(program_, earlier, touched)) return false;
      earlier.insert(earlier.end(), touched.begin(), touched.end());
      if (op.code == OpCode::If) return needs_no_barrier(op.regions[0]) && needs_no_barrier(op.regions[1]);
      return op.code != OpCode::For || op.as<Loop>().independent || work_.units(op) == kScalar;
    });
  }

  Program& program_;
  Sizes sizes_;
  Work work_;
  CycleEstimator estimator_;
};

}  // namespace

void schedule(Program& program, const Chip& chip, const std::vector<Example>& examples) {
  Scheduler(program, chip, examples).schedule(program.body, chip.cube_cores, 1);
}

}  // namespace tw::ascend
