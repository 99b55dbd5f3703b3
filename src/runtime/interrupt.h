// How Ctrl-C reaches compiled code: a relay in front of the application's handler raises a flag, which loops read.
#pragma once

#include <csignal>

namespace tw::runtime {

/// While one exists on the main thread, SIGINT stops that thread's launches, on all of their workers.
class InterruptScope {
 public:
  /// `handler_aborts` says whether the application's present handler abandons the work in hand. If it does not,
  /// launches run to their end. It is asked again whenever the application has set a handler.
  explicit InterruptScope(bool (*handler_aborts)());
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  const volatile std::sig_atomic_t* outer_;
};

/// What becomes non-zero when a launch from this thread should stop.
const volatile std::sig_atomic_t* stop_flag();

}  // namespace tw::runtime
