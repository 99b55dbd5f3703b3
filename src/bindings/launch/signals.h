// Python's signal handlers, while native code runs.
#pragma once

#include "bindings/gil.h"
#include "runtime/interrupt.h"

namespace tw::bindings {

/// Runs the handlers of the signals that have come, and throws what one has raised. It takes the GIL itself.
void raise_pending_signals();

/// For as long as it exists, the GIL is released, and a handler that raises stops compiled kernels.
class RunningKernels {
 public:
  RunningKernels();

 private:
  runtime::InterruptScope interruptible_;
  ReleasedGil unlocked_;
};

}  // namespace tw::bindings
