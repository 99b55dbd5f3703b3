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
  void resume() { swapcontext(&caller_, &own_); }
  void pause() { swapcontext(&own_, &caller_); }

 private:
  /// A kernel built without optimisation has a place for each of its tiles. Only what is used takes memory.
  static constexpr std::size_t kStackBytes = 16 << 20;

  void* stack_;
  ucontext_t own_{};
  ucontext_t caller_{};
};

}  // namespace tl::sim
