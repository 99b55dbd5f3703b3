// The threads of one parallel region. Those that run out of iterations help with the loops inside the others', which
// collapses nested loops and evens out uneven ones.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>

#include "abi.h"
#include "runtime/schedule.h"

namespace tw::runtime {

/// One loop, while several threads may run it.
class SharedLoop {
 public:
  SharedLoop(std::span<Share> shares, tl::Work work, tl::Task task, const void* closure);

  /// Runs the share with this index, then helps with the others. After a failure, only earlier iterations still run.
  void drain(tl::Context& context, std::size_t index);

  [[nodiscard]] bool has_unclaimed() const;
  [[nodiscard]] const tl::Work& work() const { return work_; }

  /// Once all have finished. If any iteration failed, the context gets the fault of the first.
  bool succeeded(tl::Context& context) const;

 private:
  friend class Team;
  static constexpr std::int64_t kNone = INT64_MAX;

  std::span<Share> shares_;
  tl::Work work_;
  tl::Task task_;
  const void* closure_;
  std::atomic<std::int64_t> first_failure_{kNone};
  std::mutex reporting_;
  tl::Fault fault_{};

  SharedLoop* older_offer_ = nullptr;
  std::atomic<int> helpers_{0};
};

class Team {
 public:
  /// Without `helps`, each inner loop runs in order on the thread that meets it.
  Team(SharedLoop& outermost, bool helps) : outermost_(outermost), helps_(helps && outermost.work().inner_trips > 1) {}

  /// What each thread runs.
  void join(tl::Context& context, std::size_t index);

  /// `Context::parallel_for`, for a thread that has joined.
  bool run_inner(tl::Context& context, tl::Work work, tl::Task task, const void* closure);

  /// Whether `run_inner` would let other threads help.
  [[nodiscard]] bool is_worth_offering(const tl::Work& work) const;

 private:
  void help_while(const std::atomic<int>& running, tl::Context& context);
  SharedLoop* accept_offer();
  void withdraw(SharedLoop& loop);

  SharedLoop& outermost_;
  bool helps_;
  std::atomic<int> busy_{0};  ///< Threads that may be in an iteration of the outermost loop.
  std::mutex offering_;
  std::atomic<SharedLoop*> newest_offer_{nullptr};
};

}  // namespace tw::runtime
