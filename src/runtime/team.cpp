#include "runtime/team.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace tw::runtime {
namespace {

/// Spins at first, since most waits are short. A long one must leave the processor to whoever still has work.
void idle(int rounds) {
  constexpr int kSpins = 1000;
  constexpr int kYields = 2000;
  if (rounds > kSpins + kYields) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  } else if (rounds > kSpins) {
    std::this_thread::yield();
  } else {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
}

}  // namespace

SharedLoop::SharedLoop(std::span<Share> shares, tl::Work work, tl::Task task, const void* closure)
    : shares_(shares), work_(work), task_(task), closure_(closure) {
  deal(work.trips, shares);
}

void SharedLoop::drain(tl::Context& context, std::size_t index) {
  for (std::size_t step = 0; step < shares_.size(); ++step) {
    Share& share = shares_[(index + step) % shares_.size()];
    while (true) {
      const auto [begin, end] = claim(share, work_);
      if (begin == end) break;
      if (begin > first_failure_.load(std::memory_order_relaxed) || task_(closure_, &context, begin, end)) continue;
      const std::scoped_lock lock(reporting_);
      if (begin > first_failure_) continue;
      first_failure_ = begin;
      fault_ = context.fault;
    }
  }
}

bool SharedLoop::has_unclaimed() const {
  return std::ranges::any_of(shares_,
                             [](const Share& share) { return share.next.load(std::memory_order_relaxed) < share.end; });
}

bool SharedLoop::succeeded(tl::Context& context) const {
  if (first_failure_ == kNone) return true;
  context.fault = fault_;
  return false;
}

void Team::join(tl::Context& context, std::size_t index) {
  ++busy_;
  outermost_.drain(context, index);
  --busy_;
  // The caller stays in any case, since it alone can run the application's signal handlers.
  if (helps_ || index == 0) help_while(busy_, context);
}

bool Team::run_inner(tl::Context& context, tl::Work work, tl::Task task, const void* closure) {
  if (!is_worth_offering(work)) return task(closure, &context, 0, work.trips);
  Share whole;
  SharedLoop loop(std::span(&whole, 1), work, task, closure);
  {
    const std::scoped_lock lock(offering_);
    loop.older_offer_ = newest_offer_.exchange(&loop);
  }
  loop.drain(context, 0);
  withdraw(loop);
  // This waits only for work that began later than the loop did, so waits form no cycle.
  help_while(loop.helpers_, context);
  return loop.succeeded(context);
}

bool Team::is_worth_offering(const tl::Work& work) const {
  // A loop this long may outlast all the outer iterations that are left.
  constexpr std::int64_t kLongLoop = 256 * kParallelWork;
  if (!helps_ || !is_worth_sharing(work, 2 * kParallelWork)) return false;
  return (work.inner_trips > 1 && is_worth_sharing(work, kLongLoop)) || !outermost_.has_unclaimed();
}

void Team::help_while(const std::atomic<int>& running, tl::Context& context) {
  for (int rounds = 0; running > 0;) {
    SharedLoop* const loop = accept_offer();
    if (loop == nullptr) {
      if (*context.alert != 0) context.must_stop();  // Those at work then fail, and report it.
      idle(++rounds);
      continue;
    }
    loop->drain(context, 0);
    --loop->helpers_;
    rounds = 0;
  }
}

/// The oldest offer is the outermost, and has the largest chunks.
SharedLoop* Team::accept_offer() {
  if (newest_offer_ == nullptr) return nullptr;
  const std::unique_lock lock(offering_, std::try_to_lock);
  if (!lock) return nullptr;
  SharedLoop* oldest = nullptr;
  for (SharedLoop* loop = newest_offer_; loop != nullptr; loop = loop->older_offer_) {
    if (loop->has_unclaimed()) oldest = loop;
  }
  if (oldest != nullptr) ++oldest->helpers_;
  return oldest;
}

void Team::withdraw(SharedLoop& loop) {
  const std::scoped_lock lock(offering_);
  SharedLoop* newer = newest_offer_;
  if (newer == &loop) {
    newest_offer_ = loop.older_offer_;
    return;
  }
  while (newer->older_offer_ != &loop) newer = newer->older_offer_;
  newer->older_offer_ = loop.older_offer_;
}

}  // namespace tw::runtime
