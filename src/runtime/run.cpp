#include "runtime/run.h"

#include <cfenv>
#include <memory>
#include <new>
#include <utility>

#include "kernel.h"
#include "runtime/inspector_executor.h"
#include "runtime/interrupt.h"
#include "runtime/schedule.h"
#include "runtime/scratch.h"
#include "runtime/team.h"
#include "runtime/threads.h"
#include "runtime/trace.h"

namespace tw::runtime {
namespace {

// Scratch memory kept between launches. The calling thread holds whole intermediate tensors; workers hold tiles.
constexpr std::int64_t kKeptByCaller = 256 << 20;
constexpr std::int64_t kKeptByWorker = 32 << 20;

/// What a thread keeps from one launch to the next.
struct ThreadState : tl::TracedContext {
  ScratchStack scratch;
  std::unique_ptr<Share[]> shares;
  int share_count = 0;
  Team* team = nullptr;    ///< While it is in a parallel region.
  Trace* trace = nullptr;  ///< While it is the caller of a traced kernel.
};

bool grow_scratch(tl::Context* context, tl::i64 bytes) {
  return static_cast<ThreadState*>(context)->scratch.grow(*context, bytes);
}

bool run_in_team(tl::Context* context, tl::Work work, tl::Task task, const void* closure) {
  return static_cast<ThreadState*>(context)->team->run_inner(*context, work, task, closure);
}

bool run_traced_in_team(tl::Context* context, tl::Work work, tl::Task task, const void* closure) {
  auto& state = *static_cast<ThreadState*>(context);
  if (!state.team->is_worth_offering(work)) return task(closure, context, 0, work.trips);
  const TracedLoop traced(state, task, closure);
  return state.team->run_inner(state, work, TracedLoop::run, &traced);
}

bool inspect_if_shared(tl::Context* context, const tl::WatchedLoop& loop) {
  const auto& state = *static_cast<ThreadState*>(context);
  // A window takes scratch memory, and whether a kernel fits its limit must not depend on the threads.
  const bool shared = state.team == nullptr && state.scratch.allowance(state) == ScratchStack::kUnlimited &&
                      is_worth_sharing(loop.work) && thread_count() > 1;
  return shared ? run_in_windows(context, loop) : run_step_by_step(context, loop);
}

ThreadState& state_in_handlers() {
  thread_local ThreadState state{{{.grow = grow_scratch, .inspect_and_execute = inspect_if_shared}}};
  return state;
}

ThreadState& this_thread(std::int64_t workspace_limit) {
  thread_local ThreadState usual{{{.grow = grow_scratch, .inspect_and_execute = inspect_if_shared}}};
  // A signal's handler may launch kernels in the middle of another.
  ThreadState& state = is_running_handlers() ? state_in_handlers() : usual;
  state.scratch.start(state, workspace_limit);
  return state;
}

/// Starts the threads on one loop.
class ParallelRegion {
 public:
  ParallelRegion(ThreadState& caller, SharedLoop& loop)
      : caller_(caller),
        allowance_(caller.scratch.allowance(caller)),
        team_(loop, allowance_ == ScratchStack::kUnlimited) {
    std::fegetenv(&callers_modes_);
  }

  void run(int threads) {
    run_on_threads(threads, [](void* region, int index) { static_cast<ParallelRegion*>(region)->start(index); }, this);
  }

 private:
  void start(int index) {
    if (index == 0) {
      join(caller_, index);
      return;
    }
    // Rounding and flush-to-zero are set for each thread, and a result must not depend on who computed it.
    std::fenv_t own_modes;
    std::fegetenv(&own_modes);
    std::fesetenv(&callers_modes_);
    ThreadState& worker = this_thread(allowance_);
    worker.alert = caller_.alert;
    worker.must_stop = caller_.must_stop;
    join(worker, index);
    worker.scratch.trim(kKeptByWorker);
    std::fesetenv(&own_modes);
  }

  void join(ThreadState& state, int index) {
    const Trace* const trace = caller_.trace;
    if (trace != nullptr) state.tracer = &trace->lanes()[index];
    const auto outside = std::exchange(state.parallel_for, trace != nullptr ? run_traced_in_team : run_in_team);
    state.team = &team_;
    team_.join(state, index);
    state.team = nullptr;
    state.parallel_for = outside;
  }

  ThreadState& caller_;
  std::int64_t allowance_;
  Team team_;
  std::fenv_t callers_modes_{};
};

bool make_shares(ThreadState& state, int threads) {
  if (state.share_count < threads) {
    state.shares.reset(new (std::nothrow) Share[threads]);
    state.share_count = state.shares ? threads : 0;
  }
  return state.share_count >= threads;
}

bool run_shared(ThreadState& caller, int threads, tl::Work work, tl::Task task, const void* closure) {
  SharedLoop loop(std::span(caller.shares.get(), threads), work, task, closure);
  ParallelRegion(caller, loop).run(threads);
  return loop.succeeded(caller);
}

bool run_shared_if_worthwhile(tl::Context* context, tl::Work work, tl::Task task, const void* closure) {
  if (is_worth_sharing(work)) {
    auto& caller = *static_cast<ThreadState*>(context);
    // The team is never cut down to fit a short loop: GNU OpenMP would end the spare threads, and start them again.
    const int threads = caller.trace != nullptr ? static_cast<int>(caller.trace->lanes().size()) : thread_count();
    if (threads > 1 && !is_running_handlers() && !splits_better_inside(work, threads) && make_shares(caller, threads)) {
      if (caller.trace == nullptr) return run_shared(caller, threads, work, task, closure);
      const TracedLoop traced(caller, task, closure);
      return run_shared(caller, threads, work, TracedLoop::run, &traced);
    }
  }
  return task(closure, context, 0, work.trips);
}

ThreadState& begin_launch(std::int64_t workspace_limit) {
  ThreadState& caller = this_thread(workspace_limit > 0 ? workspace_limit : ScratchStack::kUnlimited);
  caller.parallel_for = run_shared_if_worthwhile;
  watch_for_interrupts(caller);
  return caller;
}

std::optional<tl::Fault> end_launch(ThreadState& caller, bool finished) {
  caller.scratch.trim(kKeptByCaller);
  // A handler may have raised after the last loop looked.
  if (!tl::is_interrupted(&caller) && finished) return std::nullopt;
  return caller.fault;
}

}  // namespace

std::optional<tl::Fault> run(tl::Entry entry, const tl::Argument* arguments, std::int64_t workspace_limit) noexcept {
  ThreadState& caller = begin_launch(workspace_limit);
  return end_launch(caller, entry(arguments, &caller));
}

std::optional<tl::Fault> run_traced(tl::Entry entry, const tl::Argument* arguments, std::int64_t workspace_limit,
                                    Trace& trace) noexcept {
  ThreadState& caller = begin_launch(workspace_limit);
  Lane& lane = trace.lanes()[0];
  caller.trace = &trace;
  caller.tracer = &lane;
  lane.open({}, {});
  trace.start = lane.changed_at();
  const bool finished = entry(arguments, &caller);
  lane.close();
  trace.end = lane.changed_at();
  caller.trace = nullptr;
  return end_launch(caller, finished);
}

}  // namespace tw::runtime
