#include "runtime/thread_pool.h"

#include <system_error>

namespace tw::runtime {
namespace {

/// Waking takes longer than the usual gap between two loops, so a thread stays awake for a fraction of a millisecond.
void wait_while(const std::atomic<unsigned>& value, unsigned old) {
  constexpr int kYields = 500;
  for (int yields = 0; yields < kYields && value == old; ++yields) std::this_thread::yield();
  value.wait(old);
}

}  // namespace

ThreadPool::ThreadPool(int threads) : requested_(threads) {
  try {
    for (int index = 1; index < threads; ++index) workers_.emplace_back(&ThreadPool::serve, this, index);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that started do all the work.
  }
}

ThreadPool::~ThreadPool() {
  start_round(nullptr, nullptr);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(Body body, void* data) {
  start_round(body, data);
  body(data, 0);
  for (unsigned left = running_; left != 0; left = running_) wait_while(running_, left);
}

void ThreadPool::start_round(Body body, void* data) {
  body_ = body;
  data_ = data;
  running_ = workers_.size();
  ++round_;
  round_.notify_all();
}

void ThreadPool::serve(int index) {
  for (unsigned served = 0;; ++served) {
    wait_while(round_, served);
    if (body_ == nullptr) return;
    body_(data_, index);
    if (--running_ == 0) running_.notify_one();
  }
}

}  // namespace tw::runtime
