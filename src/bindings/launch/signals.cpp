#include "bindings/launch/signals.h"

#include <csignal>
#include <utility>

#include "bindings/launch/python.h"

namespace tw::bindings {
namespace {

nb::object sigint_handler() {
  // The public `signal.getsignal` wraps this in Python, which would take as long as a launch.
  static PyObject* getsignal = nullptr;
  if (getsignal == nullptr) getsignal = nb::object(nb::module_::import_("_signal").attr("getsignal")).release().ptr();
  return nb::handle(getsignal)(SIGINT);
}

bool sigint_handler_is_new() {
  static PyObject* last = nullptr;
  nb::object handler = sigint_handler();
  if (handler.ptr() == last) return false;
  Py_XDECREF(std::exchange(last, handler.release().ptr()));
  return true;
}

/// How often Ctrl-C has reached `asyncio.run`, if this is its handler.
long asyncio_interrupts(nb::handle handler) {
  const nb::object runner = nb::getattr(nb::getattr(handler, "func", nb::none()), "__self__", nb::none());
  long count = 0;
  nb::try_cast(nb::getattr(runner, "_interrupt_count", nb::none()), count);
  return count;
}

/// Returns whether an exception is set.
bool run_handlers() {
  const AcquiredGil locked;
  if (PyErr_Occurred() != nullptr) return true;
  const nb::object handler = sigint_handler();
  const long before = asyncio_interrupts(handler);
  if (PyErr_CheckSignals() != 0) return true;
  if (asyncio_interrupts(handler) == before) return false;
  // That handler only cancels a task, which would not notice until the kernel had ended.
  PyErr_SetNone(PyExc_KeyboardInterrupt);
  return true;
}

}  // namespace

void raise_pending_signals() {
  const AcquiredGil locked;
  if (run_handlers()) nb::raise_python_error();
}

RunningKernels::RunningKernels() : interruptible_(run_handlers, sigint_handler_is_new()) {}

}  // namespace tw::bindings
