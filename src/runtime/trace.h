// What each worker did in one launch of a kernel that was compiled for the profiler. Times are in nanoseconds.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cpu/tracing.h"
#include "runtime/schedule.h"

namespace tw::runtime {

struct TaskId {
  std::int32_t lane = -1;
  std::int32_t position = -1;
};

/// An unbroken stretch of one worker's time: a long run of a block, or many short ones.
struct Task {
  std::int64_t start;
  std::int64_t end;
  std::int32_t block;  ///< The one that took most of it, or `tl::kNoBlock` if there was only scalar work.
  std::int32_t first_block;
  std::int32_t last_block;
  std::int64_t runs;
  Iterations claimed;  ///< Of the shared loop that it is part of. Empty if there is none.
  TaskId after;        ///< The last to finish of those that it had to wait for.
};

/// One worker's part of a trace. Only that worker touches it until the launch is over.
class alignas(64) Lane : public tl::Tracer {
 public:
  void set_up(int index, std::size_t most_tasks, std::size_t block_count, std::size_t parameter_count);

  /// The worker is busy from each `open` to the next `close`, which gives the last task.
  void open(TaskId after, Iterations claimed);
  TaskId close();

  /// The time of the last `open` or `close`.
  [[nodiscard]] std::int64_t changed_at() const { return changed_at_; }
  [[nodiscard]] Iterations claimed() const { return claimed_; }
  /// Its last task if that ended after `time`, and otherwise `fallback`.
  [[nodiscard]] TaskId latest_since(std::int64_t time, TaskId fallback) const;

  [[nodiscard]] const std::vector<Task>& tasks() const { return tasks_; }
  /// Tasks past a limit still count in every total, but are not kept.
  [[nodiscard]] std::int64_t lost_tasks() const { return lost_tasks_; }
  [[nodiscard]] std::int64_t busy() const { return busy_; }
  /// Adds its time in each block. The time of short runs is divided as their samples suggest.
  void add_block_times(std::span<double> times) const;

 private:
  struct BlockTime {
    std::int64_t exact = 0;
    std::int64_t long_points = 0;
    std::int64_t sampled = 0;
    std::int64_t sampled_points = 0;
    std::int64_t samples_in_task = 0;
  };

  [[nodiscard]] std::int64_t shortest_task() const;
  void finish_timing(std::int64_t points);
  void cut(std::int64_t now);
  void end_short_runs(std::int64_t now);
  void end_long_run(std::int64_t now);
  void add(Task task);

  std::int32_t index_ = 0;
  std::size_t most_tasks_ = 0;
  std::vector<tl::BlockTally> tallies_;
  std::vector<tl::i64> element_counts_;
  std::vector<BlockTime> times_;
  std::vector<std::int32_t> sampled_in_task_;
  std::vector<Task> tasks_;
  std::int64_t lost_tasks_ = 0;
  std::int64_t busy_ = 0;
  std::int64_t short_time_ = 0;

  std::int64_t changed_at_ = 0;
  std::int64_t task_start_ = 0;
  std::int64_t timing_since_ = 0;  ///< 0 unless a block is being timed.
  Iterations claimed_{};
  TaskId after_;
};

class Trace {
 public:
  /// It has a lane for each thread that a launch from this thread may use.
  Trace(std::size_t block_count, std::size_t parameter_count);

  [[nodiscard]] std::span<Lane> lanes() const { return {lanes_.get(), lane_count_}; }

  std::int64_t start = 0;
  std::int64_t end = 0;

 private:
  std::size_t lane_count_;
  std::unique_ptr<Lane[]> lanes_;
};

/// While it lives, the owner waits, and each range of the loop that any worker claims through it is a task.
class TracedLoop {
 public:
  TracedLoop(tl::TracedContext& owner, tl::Task task, const void* closure);
  TracedLoop(const TracedLoop&) = delete;
  TracedLoop& operator=(const TracedLoop&) = delete;
  ~TracedLoop();

  /// A `tl::Task`, whose closure is a TracedLoop.
  static bool run(const void* loop, tl::Context* context, tl::i64 begin, tl::i64 end);

 private:
  Lane& owner_;
  tl::Task task_;
  const void* closure_;
  tl::i64 block_;
  Iterations owners_claim_;
  TaskId fork_;
  std::int64_t forked_at_;
  mutable std::atomic<TaskId> last_to_finish_;
};

}  // namespace tw::runtime
