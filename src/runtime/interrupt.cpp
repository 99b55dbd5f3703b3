#include "runtime/interrupt.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <utility>

namespace tw::runtime {
namespace {

using Handler = void (*)(int);

/// Those by which a user, a supervisor or a time limit asks a program to stop.
constexpr std::array kRelayed = {SIGINT, SIGTERM, SIGHUP, SIGALRM};
std::array<std::atomic<Handler>, NSIG> relayed_to{};

volatile std::sig_atomic_t signalled = 0;
volatile std::sig_atomic_t exiting = 0;
std::atomic<bool> stopping = false;
bool (*application_handlers)() = nullptr;

enum class State : unsigned char { Unwatched, Watched, InHandlers };
thread_local State state = State::Unwatched;
std::atomic<bool> any_in_handlers = false;  // Quicker to read than `state`.

void relay(int signal) {
  relayed_to[signal].load()(signal);  // First, so that the application knows of the signal by the time it is asked.
  signalled = 1;
}

void install_relay(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  const Handler handler = action.sa_handler;
  if (handler == relay || handler == SIG_DFL || handler == SIG_IGN || (action.sa_flags & SA_SIGINFO) != 0) return;
  // Another library's handler may pass the signal on to the relay, and relaying to it would then never end.
  if (relayed_to[signal] != nullptr && relayed_to[signal] != handler) return;
  relayed_to[signal] = handler;
  action.sa_handler = relay;
  sigaction(signal, &action, nullptr);
}

bool clock_has_ticked() {
  static timespec last{};
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  const timespec before = std::exchange(last, now);
  return now.tv_nsec != before.tv_nsec || now.tv_sec != before.tv_sec;
}

/// Workers carry on until the main thread has decided.
bool must_stop_after_signal() {
  if (stopping || state != State::Watched) return stopping;
  signalled = 0;
  state = State::InHandlers;
  any_in_handlers = true;
  const bool raised = application_handlers();
  any_in_handlers = false;
  state = State::Watched;
  if (!raised) return false;
  stopping = true;
  signalled = 1;
  return true;
}

}  // namespace

InterruptScope::InterruptScope(bool (*run_handlers)(), bool handler_is_new) {
  thread_local const bool is_main_thread = gettid() == getpid();
  if (!is_main_thread || state != State::Unwatched) return;
  // Looking takes system calls.
  if (clock_has_ticked() || handler_is_new) {
    for (const int signal : kRelayed) install_relay(signal);
  }
  application_handlers = run_handlers;
  state = State::Watched;
  is_active_ = true;
}

InterruptScope::~InterruptScope() {
  if (!is_active_) return;
  state = State::Unwatched;
  stopping.store(false, std::memory_order_relaxed);
}

void watch_for_interrupts(tl::Context& context) {
  const bool is_watched = state == State::Watched;
  context.alert = is_watched ? &signalled : &exiting;
  context.must_stop = is_watched ? must_stop_after_signal : [] { return gettid() != getpid(); };
}

bool is_running_handlers() { return any_in_handlers && state == State::InHandlers; }

void stop_background_launches() { exiting = 1; }

}  // namespace tw::runtime
