#pragma once

#include <ucontext.h>

#include <cstddef>

namespace tl::sim {

/// A function with a stack of its own, which runs only when it is resumed. If it never ends, its stack is not unwound.
class Fiber {
 public:
  explicit Fiber(void (*entry)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Runs it until it pauses or ends.
  void resume();
  void pause();

 private:
  /// A kernel built without optimisation has a place for each of its tiles. Only what is used takes memory.
  static constexpr std::size_t kStackBytes = 16 << 20;

  static void run();

  void (*entry_)();
  void* stack_;
  const void* caller_stack_ = nullptr;
  std::size_t caller_bytes_ = 0;
  ucontext_t own_{};
  ucontext_t caller_{};
};

}  // namespace tl::sim
