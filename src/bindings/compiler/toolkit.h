// The profiler, and the files that the viewer reads.
#pragma once

#include <memory>

#include "bindings/launch/python.h"
#include "driver/kernel.h"

namespace tw::bindings {

/// Kernels share the profile and not its Python object, which they would keep past the interpreter's end.
struct ProfileHandle {
  std::shared_ptr<Profile> profile;
};

/// A program.json for each CPU variant. A kernel that has none gets one for contiguous arguments.
nb::typed<nb::list, nb::str> variant_programs(const Kernel& kernel);

void bind_toolkit(nb::module_& module);

}  // namespace tw::bindings
