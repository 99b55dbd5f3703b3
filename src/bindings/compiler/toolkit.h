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

/// A program.json for each variant. A kernel that has only been interpreted gets one for contiguous arguments.
nb::list variant_programs(const Kernel& kernel);

void bind_toolkit(nb::module_& module);

}  // namespace tw::bindings
