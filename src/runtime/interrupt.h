// How signals reach compiled code: a relay in front of the application's handler raises a flag, which loops read.
#pragma once

#include "abi.h"

namespace tw::runtime {

/// While one exists on the main thread, that thread's launches pause when a signal comes, and call `run_handlers`.
/// If that returns true, they stop, on all of their workers.
class InterruptScope {
 public:
  /// Setting a handler removes the relay. That is noticed within a tick of the clock, or at once with `handler_is_new`.
  InterruptScope(bool (*run_handlers)(), bool handler_is_new);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  bool is_active_ = false;
};

/// Sets `alert` and `must_stop` for a launch from this thread.
void watch_for_interrupts(tl::Context& context);

/// Whether this thread is in `run_handlers`, so that a launch of its own is under way.
bool is_running_handlers();

/// Stops the launches of all other threads, present and future. For a process that is exiting.
void stop_background_launches();

}  // namespace tw::runtime
