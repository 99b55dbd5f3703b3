#include "bindings/bindings.h"

NB_MODULE(_core, module) {  // NOLINT
  // PyTorch keeps its operators, and so their kernels, past the end of the interpreter.
  nanobind::set_leak_warnings(false);
  tw::bindings::bind_errors(module);
  tw::bindings::bind_ir(module);
  tw::bindings::bind_builder(module);
  tw::bindings::bind_ops(module);
  tw::bindings::bind_autodiff(module);
  tw::bindings::bind_launch(module);
  tw::bindings::bind_export(module);
  tw::bindings::bind_loaded(module);
  tw::bindings::bind_snapshot(module);
  tw::bindings::bind_system(module);
}
