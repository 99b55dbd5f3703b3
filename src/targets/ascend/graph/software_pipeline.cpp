// Modulo scheduling, after Rau (1994), with a stage as the unit of time and the two kinds of core as the resources.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/walk.h"
#include "passes/common/editing.h"
#include "targets/ascend/graph/cycles.h"
#include "targets/ascend/graph/passes.h"
#include "targets/ascend/graph/stages.h"

namespace tw::ascend {
namespace {

/// The first and the last stage that do something.
struct Span {
  int first = INT32_MAX, last = -1;

  void include(int stage) { *this = {std::min(first, stage), std::max(last, stage)}; }
};

bool contains(const Op& op, const std::function<bool(const Op&)>& holds) {
  bool found = holds(op);
  for (const Region& region : op.regions) walk(region, [&](const Op& inner) { found = found || holds(inner); });
  return found;
}

Op barrier_at(ExecutionScope scope, const Location& where) {
  return {.code = OpCode::Barrier, .attributes = Synchronisation{scope}, .where = where};
}

/// Gives both sides of each branch equally many stages. Returns how many barriers the region then has.
int balance(Region& region, ExecutionScope scope) {
  int count = 0;
  for (Op& op : region) {
    count += op.code == OpCode::Barrier ? 1 : 0;
    if (op.code != OpCode::If) continue;
    const std::array sides{balance(op.regions[0], scope), balance(op.regions[1], scope)};
    Region& shorter = op.regions[sides[0] < sides[1] ? 0 : 1];
    shorter.insert(shorter.end(), std::abs(sides[0] - sides[1]), barrier_at(scope, op.where));
    count += std::max(sides[0], sides[1]);
  }
  return count;
}

/// Adds empty stages, so that each old one starts at its time. Returns the old stage at the region's end.
int delay(Region& region, int stage, std::span<const int> times, ExecutionScope scope) {
  for (Op& op : std::exchange(region, {})) {
    if (op.code == OpCode::If) {
      delay(op.regions[0], stage, times, scope);
      stage = delay(op.regions[1], stage, times, scope);
    }
    region.push_back(std::move(op));
    if (region.back().code != OpCode::Barrier || ++stage >= std::ssize(times)) continue;
    region.insert(region.end(), times[stage] - times[stage - 1] - 1, barrier_at(scope, region.back().where));
  }
  return stage;
}

/// Plans one loop, whose branches are balanced.
class ModuloScheduler {
 public:
  ModuloScheduler(const Program& program, const Work& work, const Op& loop, const CycleEstimator& estimator,
                  std::int64_t groups)
      : program_(program), work_(work), loop_(loop), own_(declared_in(loop)), stages_(loop.regions[0]) {
    busy_ = busy_in_stages(loop.regions[0], estimator, groups);
    busy_.resize(stages_.count());
    for_each_staged(loop.regions[0], 0, [&](const Op& op, int stage) {
      if (op.code != OpCode::If && op.code != OpCode::Barrier) note(op, stage);
    });
  }

  /// Each stage works out the scalars of its own iteration again, so nothing may change what they come from.
  [[nodiscard]] bool can_repeat_scalars() const {
    return !carries_register_ &&
           std::ranges::none_of(read_by_scalars_, [&](MemoryId memory) { return written_.contains(memory); });
  }

  struct Schedule {
    int interval = 0;
    std::vector<int> times;  ///< When each stage starts, from the start of its iteration.
    double cycles = 0;
  };

  /// The quickest, whose interval is 0 if that is to run the iterations one after another.
  [[nodiscard]] Schedule best(std::int64_t trips, double barrier) const {
    // An overlap that gains less than this is not worth its workspace.
    constexpr double kLeastGain = 1.05;
    const std::vector<Span> recurrences = find_recurrences();
    int least = 1;
    for (const Span& span : recurrences) least = std::max(least, span.last - span.first + 1);
    Schedule found;
    for (const Busy& stage : busy_) found.cycles += (stage.longer() + barrier) * static_cast<double>(trips);
    found.cycles /= kLeastGain;
    for (int interval = least; interval < std::min(least + 2, stages_.count()); ++interval) {
      Schedule tried{interval};
      for (int stage = 0; stage < stages_.count(); ++stage) tried.times.push_back(stage);
      tried.cycles = cycles_of(tried, trips, barrier);
      for (int stage = 1; stage < stages_.count(); ++stage) {
        if (std::ranges::any_of(recurrences, [&](const Span& in) { return in.first < stage && stage <= in.last; }))
          continue;
        Schedule later = tried;
        for (int wait = 1; wait < interval; ++wait) {
          for (int& time : std::span(later.times).subspan(stage)) ++time;
          later.cycles = cycles_of(later, trips, barrier);
          if (later.cycles < tried.cycles && keeps_order_of_checks(later)) tried = later;
        }
      }
      if (tried.cycles < found.cycles && keeps_order_of_checks(tried)) found = tried;
    }
    return found;
  }

  /// How many iterations use one of the body's own tensors at once.
  [[nodiscard]] int copies(TensorId tensor, const Schedule& schedule) const {
    const auto span = uses_.find(memory_of(program_, tensor));
    if (span == uses_.end()) return 1;
    return (schedule.times[span->second.last] - schedule.times[span->second.first]) / schedule.interval + 1;
  }

 private:
  static std::vector<Busy> busy_in_stages(const Region& region, const CycleEstimator& estimator, std::int64_t groups) {
    std::vector<Busy> stages(1);
    for (const Op& op : region) {
      if (op.code == OpCode::Barrier) stages.emplace_back();
      if (op.code == OpCode::For) stages.back() += estimator.busy(op, groups);
      if (op.code != OpCode::If) continue;
      const std::vector<Busy> taken = busy_in_stages(op.regions[0], estimator, groups);
      const std::vector<Busy> other = busy_in_stages(op.regions[1], estimator, groups);
      for (std::size_t stage = 0; stage < taken.size(); ++stage) {
        if (stage > 0) stages.emplace_back();
        stages.back() +=
            {std::max(taken[stage].cube, other[stage].cube), std::max(taken[stage].vector, other[stage].vector)};
      }
    }
    return stages;
  }

  void note(const Op& op, int stage) {
    const bool is_scalar = work_.units(op) == kScalar;
    if (contains(op, [](const Op& inner) { return info(inner.code).group == OpGroup::Effect; }))
      checks_.include(is_scalar ? stages_.checking_stage(stage) : stage);
    const std::set<TensorId> inside = declared_in(op);
    for (const Footprint& access : footprints(program_, op)) {
      if (inside.contains(access.tensor)) continue;
      const MemoryId memory = memory_of(program_, access.tensor);
      if (work_.is_in_register(access.tensor)) {
        carries_register_ |= access.writes() && !(is_scalar && own_.contains(access.tensor));
        continue;
      }
      uses_[memory].include(stage);
      if (is_scalar) read_by_scalars_.insert(memory);
      if (access.writes()) written_[memory] = access.tensor;
    }
  }

  /// The stages that an iteration must finish before the next one starts the first of them.
  [[nodiscard]] std::vector<Span> find_recurrences() const {
    std::vector<Span> found;
    for (const auto& [memory, tensor] : written_) {
      const Span span = uses_.at(memory);
      if (loop_.as<Loop>().independent || own_.contains(tensor) || span.first == span.last) continue;
      const auto is_another = [&](TensorId other) { return memory_of(program_, other) != memory; };
      if (!iterations_are_independent(program_, loop_, is_another)) found.push_back(span);
    }
    return found;
  }

  /// Stages that run at the same time run in the order of their iterations, so two checks may share a time.
  [[nodiscard]] bool keeps_order_of_checks(const Schedule& schedule) const {
    return checks_.last < 0 || schedule.times[checks_.last] - schedule.times[checks_.first] <= schedule.interval;
  }

  [[nodiscard]] double cycles_of(const Schedule& schedule, std::int64_t trips, double barrier) const {
    const int depth = schedule.times.back() / schedule.interval;
    // Past this many trips, each further one adds a full step.
    const std::int64_t counted = std::min<std::int64_t>(trips, depth + 1);
    std::vector<Busy> timeline((counted + depth) * schedule.interval);
    std::vector<Busy> full(schedule.interval);
    for (int stage = 0; stage < stages_.count(); ++stage) {
      full[schedule.times[stage] % schedule.interval] += busy_[stage];
      for (std::int64_t trip = 0; trip < counted; ++trip)
        timeline[trip * schedule.interval + schedule.times[stage]] += busy_[stage];
    }
    double cycles = 0;
    for (const Busy& slot : timeline) cycles += slot.longer() + barrier;
    for (const Busy& slot : full) cycles += (slot.longer() + barrier) * static_cast<double>(trips - counted);
    return cycles;
  }

  const Program& program_;
  const Work& work_;
  const Op& loop_;
  std::set<TensorId> own_;
  Stages stages_;
  std::vector<Busy> busy_;
  std::map<MemoryId, Span> uses_;
  std::map<MemoryId, TensorId> written_;
  std::set<MemoryId> read_by_scalars_;
  Span checks_;
  bool carries_register_ = false;
};

class Pipeliner {
 public:
  Pipeliner(Program& program, const Chip& chip, const std::vector<Example>& examples)
      : program_(program),
        chip_(chip),
        sizes_(program, examples),
        work_(program),
        estimator_(program, chip, sizes_, work_) {}

  void visit(Region& region, ExecutionScope scope) {
    for (Op& op : region) {
      if (work_.units(op) != kBoth) continue;
      const ExecutionScope inner = op.code == OpCode::For ? op.as<Loop>().parallel.value_or(scope) : scope;
      for (Region& nested : op.regions) visit(nested, inner);
      if (op.code == OpCode::For && has_plain_stages(op, inner)) pipeline(op, inner);
    }
  }

 private:
  /// Whether all its barriers are outside inner loops, and its temporaries are small enough to have several of.
  [[nodiscard]] bool has_plain_stages(const Op& loop, ExecutionScope scope) const {
    constexpr std::int64_t kMostBytesInGroup = 16 << 20;
    const std::int64_t most = kMostBytesInGroup * (scope == ExecutionScope::Device ? chip_.cube_cores / 2 : 1);
    bool is_plain = !loop.as<Loop>().conditional;
    const int barriers = for_each_staged(loop.regions[0], 0, [&](const Op& op, int) {
      if (op.code == OpCode::Declare && !work_.is_in_register(op.result)) {
        const std::optional<Sym>& bytes = op.as<Storage>().workspace_bytes;
        is_plain &= bytes && sizes_.typical(*bytes, most) <= most;
      }
      is_plain &= op.code != OpCode::For || !contains(op, [&](const Op& inner) {
                    return inner.code == OpCode::Barrier && inner.as<Synchronisation>().scope == scope;
                  });
    });
    return is_plain && barriers > 0;
  }

  /// Of the loop that one scope runs. A dynamic size is short only in the example.
  [[nodiscard]] std::int64_t trips_of(const Loop& loop) const {
    const std::int64_t members = loop.parallel ? chip_.cube_cores : 1;
    const std::int64_t typical = round_up(sizes_.typical(loop.trips, 8 * members), members) / members;
    return provably_le(loop.trips, members) ? 1 : std::max<std::int64_t>(typical, 2);
  }

  void pipeline(Op& original, ExecutionScope scope) {
    Op loop = original;
    balance(loop.regions[0], scope);
    const std::int64_t groups = scope == ExecutionScope::Device ? chip_.cube_cores : 1;
    const ModuloScheduler scheduler(program_, work_, loop, estimator_, groups);
    if (!scheduler.can_repeat_scalars()) return;
    const ModuloScheduler::Schedule schedule = scheduler.best(trips_of(loop.as<Loop>()), barrier_cycles(groups));
    if (schedule.interval == 0) return;
    for_each_staged(loop.regions[0], 0, [&](Op& op, int) {
      if (op.code == OpCode::Declare) op.as<Storage>().copies = scheduler.copies(op.result, schedule);
    });
    delay(loop.regions[0], 0, schedule.times, scope);
    loop.as<Loop>().initiation_interval = schedule.interval;
    original = std::move(loop);
  }

  Program& program_;
  const Chip& chip_;
  Sizes sizes_;
  Work work_;
  CycleEstimator estimator_;
};

}  // namespace

void software_pipeline(Program& program, const Chip& chip, const std::vector<Example>& examples) {
  Pipeliner(program, chip, examples).visit(program.body, ExecutionScope::Device);
}

}  // namespace tw::ascend
