#include "bindings/gil.h"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "runtime/interrupt.h"

namespace tw::bindings {
namespace {

int threads_without_gil = 0;  ///< Changed under the GIL.
std::atomic<int> threads_asleep = 0;

[[noreturn]] void sleep_for_good() {
  ++threads_asleep;
  while (true) pause();
}

auto unless_exiting(const auto& take_gil) {
  if (Py_IsInitialized() == 0 && gettid() != getpid()) sleep_for_good();
  try {
    return take_gil();
  } catch (const abi::__forced_unwind&) {
    sleep_for_good();
  }
}

void wait_for_daemon_threads() {
  // Work that cannot be stopped, such as NVRTC's, does not hold up the exit for longer.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  runtime::stop_background_launches();
  while (threads_asleep < threads_without_gil && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

ReleasedGil::ReleasedGil() : state_((++threads_without_gil, PyEval_SaveThread())) {}

ReleasedGil::~ReleasedGil() {
  unless_exiting([this] { PyEval_RestoreThread(state_); });
  --threads_without_gil;
}

AcquiredGil::AcquiredGil() : state_(unless_exiting(PyGILState_Ensure)) {}

void end_daemon_threads_at_exit() {
  Py_AtExit(wait_for_daemon_threads);
  pthread_atfork(nullptr, nullptr, [] { threads_without_gil = 0; });
  // Python code that we have called can be unwound too. That is no C++ exception, and nanobind would crash on it.
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    if (!thrown) sleep_for_good();
    std::rethrow_exception(thrown);
  });
}

}  // namespace tw::bindings
