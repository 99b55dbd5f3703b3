#include "runtime/trace.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/threads.h"

namespace tw::runtime {
namespace {

/// Timing a block takes about 80 ns, which is 1% of this.
constexpr std::int64_t kShortestTask = 8000;
/// In one launch, shared evenly among the lanes.
constexpr std::size_t kMostTasks = 1 << 18;
/// As a lane fills, its shortest task doubles this many times, so that a long launch gets coarser and not larger.
constexpr std::size_t kDoublings = 16;
/// Keeps the counters of two workers out of one cache line.
constexpr std::size_t kPadding = 8;

std::int64_t clock_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// What two readings differ by with nothing between them.
std::int64_t clock_cost() {
  static const std::int64_t cost = [] {
    constexpr int kTries = 64;
    std::int64_t least = INT64_MAX;
    for (int attempt = 0; attempt < kTries; ++attempt) {
      const std::int64_t before = clock_now();
      least = std::min(least, clock_now() - before);
    }
    return least;
  }();
  return cost;
}

}  // namespace

void Lane::set_up(int index, std::size_t most_tasks, std::size_t block_count, std::size_t parameter_count) {
  constexpr std::size_t kUsualTasks = 64;
  index_ = index;
  most_tasks_ = most_tasks;
  tallies_.resize(block_count + kPadding);
  element_counts_.resize((2 * parameter_count) + kPadding);
  times_.resize(block_count);
  sampled_in_task_.reserve(block_count);
  tasks_.reserve(kUsualTasks);
  static_cast<Tracer&>(*this) = {
      .blocks = tallies_.data(),
      .elements = element_counts_.data(),
      .inside = tl::kNoBlock,
      .short_runs = 0,
      .first_short = INT32_MAX,
      .last_short = tl::kNoBlock,
      .start_timing = [](Tracer* lane) { static_cast<Lane*>(lane)->timing_since_ = clock_now(); },
      .stop_timing = [](Tracer* lane, tl::i64 points) { static_cast<Lane*>(lane)->finish_timing(points); },
  };
}

std::int64_t Lane::shortest_task() const { return kShortestTask << (kDoublings * tasks_.size() / most_tasks_); }

void Lane::open(TaskId after, Iterations claimed) {
  after_ = after;
  claimed_ = claimed;
  changed_at_ = task_start_ = clock_now();
}

TaskId Lane::close() {
  const std::int64_t now = clock_now();
  cut(now);
  busy_ += now - std::exchange(changed_at_, now);
  return after_;
}

TaskId Lane::latest_since(std::int64_t time, TaskId fallback) const {
  if (tasks_.empty() || tasks_.back().end <= time) return fallback;
  return {index_, static_cast<std::int32_t>(tasks_.size() - 1)};
}

void Lane::finish_timing(std::int64_t points) {
  const std::int64_t now = clock_now();
  BlockTime& time = times_[inside];
  // A block that shared out a loop is no longer being timed, and counts as long.
  if (timing_since_ == 0 || now - timing_since_ >= shortest_task()) {
    time.long_points += points;
    blocks[inside].credit = 0;
    cut(now);
    return;
  }
  const std::int64_t taken = std::max<std::int64_t>(now - std::exchange(timing_since_, 0) - clock_cost(), 1);
  time.sampled += taken;
  time.sampled_points += points;
  if (time.samples_in_task++ == 0) sampled_in_task_.push_back(static_cast<std::int32_t>(inside));
  blocks[inside].credit = points * (kShortestTask / taken);
  add_short(inside);
}

void Lane::cut(std::int64_t now) {
  const std::int64_t long_run_start = std::exchange(timing_since_, 0);
  if (short_runs > 0) {
    end_short_runs(long_run_start != 0 ? long_run_start : now);
    if (long_run_start == 0) return;
  }
  if (inside != tl::kNoBlock) {
    end_long_run(now);
  } else if (task_start_ != changed_at_ && lost_tasks_ == 0) {
    tasks_.back().end = now;  // What follows the last block is not worth a task.
  } else {
    add({.end = now, .block = tl::kNoBlock, .first_block = tl::kNoBlock, .last_block = tl::kNoBlock, .runs = 0});
  }
}

void Lane::end_short_runs(std::int64_t now) {
  // Each block is sampled once in so much of its own time, so the one with most samples took longest.
  const auto samples = [&](std::int32_t block) { return times_[block].samples_in_task; };
  const auto first = static_cast<std::int32_t>(std::exchange(first_short, INT32_MAX));
  const auto last = static_cast<std::int32_t>(std::exchange(last_short, tl::kNoBlock));
  const std::int32_t longest = sampled_in_task_.empty() ? first : std::ranges::max(sampled_in_task_, {}, samples);
  for (const std::int32_t block : sampled_in_task_) times_[block].samples_in_task = 0;
  sampled_in_task_.clear();
  short_time_ += now - task_start_;
  add({.end = now, .block = longest, .first_block = first, .last_block = last, .runs = std::exchange(short_runs, 0)});
}

void Lane::end_long_run(std::int64_t now) {
  const auto block = static_cast<std::int32_t>(inside);
  times_[block].exact += now - task_start_;
  add({.end = now, .block = block, .first_block = block, .last_block = block, .runs = 1});
}

void Lane::add(Task task) {
  task.start = std::exchange(task_start_, task.end);
  if (tasks_.size() == most_tasks_) {
    ++lost_tasks_;
    return;
  }
  task.claimed = claimed_;
  task.after = std::exchange(after_, {index_, static_cast<std::int32_t>(tasks_.size())});
  tasks_.push_back(task);
}

void Lane::add_block_times(std::span<double> times) const {
  const auto estimate = [&](std::size_t block) {
    const BlockTime& time = times_[block];
    if (time.sampled_points == 0) return 0.0;
    return static_cast<double>(tallies_[block].points - time.long_points) * static_cast<double>(time.sampled) /
           static_cast<double>(time.sampled_points);
  };
  double estimated = 0;
  for (std::size_t block = 0; block < times.size(); ++block) estimated += estimate(block);
  const double scale = estimated > 0 ? static_cast<double>(short_time_) / estimated : 0;
  for (std::size_t block = 0; block < times.size(); ++block)
    times[block] += static_cast<double>(times_[block].exact) + (scale * estimate(block));
}

Trace::Trace(std::size_t block_count, std::size_t parameter_count)
    : lane_count_(thread_count()), lanes_(std::make_unique<Lane[]>(lane_count_)) {
  static_cast<void>(clock_cost());  // Not during the launch.
  for (std::size_t index = 0; index < lane_count_; ++index)
    lanes_[index].set_up(static_cast<int>(index), kMostTasks / lane_count_, block_count, parameter_count);
}

TracedLoop::TracedLoop(tl::TracedContext& owner, tl::Task task, const void* closure)
    : owner_(*static_cast<Lane*>(owner.tracer)),
      task_(task),
      closure_(closure),
      block_(owner_.inside),
      owners_claim_(owner_.claimed()),
      fork_(owner_.close()),
      forked_at_(owner_.changed_at()),
      last_to_finish_(fork_) {}

TracedLoop::~TracedLoop() {
  owner_.inside = block_;
  owner_.open(last_to_finish_, owners_claim_);
}

bool TracedLoop::run(const void* loop, tl::Context* context, tl::i64 begin, tl::i64 end) {
  const auto& self = *static_cast<const TracedLoop*>(loop);
  Lane& lane = *static_cast<Lane*>(static_cast<tl::TracedContext*>(context)->tracer);
  lane.inside = self.block_;
  lane.open(lane.latest_since(self.forked_at_, self.fork_), {begin, end});
  const bool succeeded = self.task_(self.closure_, context, begin, end);
  self.last_to_finish_.store(lane.close(), std::memory_order_relaxed);
  return succeeded;
}

}  // namespace tw::runtime
