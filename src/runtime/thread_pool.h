// Threads of our own, for a forked child: GNU OpenMP waits there for the parent's threads, if the parent had any, and
// nothing tells whether it had.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

namespace tw::runtime {

/// One thread uses it at a time.
class ThreadPool {
 public:
  using Body = void (*)(void* data, int index);

  /// The caller counts as one. There are fewer if the system refuses to start more.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  [[nodiscard]] int requested() const { return requested_; }

  /// Calls `body` on each thread, with index 0 on the caller, and waits.
  void run(Body body, void* data);

 private:
  void start_round(Body body, void* data);
  void serve(int index);

  int requested_;
  Body body_ = nullptr;  ///< Null asks the workers to end.
  void* data_ = nullptr;
  std::atomic<unsigned> round_{0};
  std::atomic<unsigned> running_{0};
  std::vector<std::thread> workers_;
};

}  // namespace tw::runtime
