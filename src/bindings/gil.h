// Releasing and taking the GIL. Before 3.14, Python unwinds a daemon thread that asks for it during exit, which aborts
// the process if that happens in a destructor, as with nanobind's guards. These put such a thread to sleep for good.
#pragma once

#include <nanobind/nanobind.h>

namespace tw::bindings {

class ReleasedGil {
 public:
  ReleasedGil();
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* state_;
};

class AcquiredGil {
 public:
  AcquiredGil();
  AcquiredGil(const AcquiredGil&) = delete;
  AcquiredGil& operator=(const AcquiredGil&) = delete;
  ~AcquiredGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// Has the process stop its daemon threads' work, and wait for that, before it destroys the statics that they use.
void end_daemon_threads_at_exit();

}  // namespace tw::bindings
