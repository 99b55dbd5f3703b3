#include "runtime/interrupt.h"

#include <unistd.h>

#include <atomic>
#include <ctime>

namespace tw::runtime {
namespace {

using Handler = void (*)(int);

const volatile std::sig_atomic_t never = 0;
volatile std::sig_atomic_t interrupted = 0;
thread_local const volatile std::sig_atomic_t* watched = &never;
std::atomic<Handler> relayed_to{nullptr};

void relay(int signal) {
  relayed_to.load()(signal);  // First, so that the application knows of the signal by the time a kernel stops.
  interrupted = 1;
}

/// Setting a handler removes the relay, so one that is in place still stands before the handler that was asked about.
void keep_relay_in_place(bool (*handler_aborts)()) {
  // Looking takes a system call, so it is done once for each tick of the clock.
  static timespec looked_at{};
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  if (now.tv_nsec == looked_at.tv_nsec && now.tv_sec == looked_at.tv_sec) return;
  looked_at = now;

  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const Handler handler = action.sa_handler;
  if (handler == relay || handler == SIG_DFL || handler == SIG_IGN || (action.sa_flags & SA_SIGINFO) != 0) return;
  // Another library's handler may pass the signal on to the relay, and relaying to it would then never end.
  if ((relayed_to != nullptr && relayed_to != handler) || !handler_aborts()) return;
  relayed_to = handler;
  action.sa_handler = relay;
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace

InterruptScope::InterruptScope(bool (*handler_aborts)()) : outer_(watched) {
  thread_local const bool is_main_thread = gettid() == getpid();
  if (!is_main_thread) return;
  keep_relay_in_place(handler_aborts);
  interrupted = 0;
  watched = &interrupted;
}

InterruptScope::~InterruptScope() { watched = outer_; }

const volatile std::sig_atomic_t* stop_flag() { return watched; }

}  // namespace tw::runtime
