#pragma once

#include "bindings/launch/arguments.h"
#include "driver/cuda/target.h"
#include "driver/kernel.h"

namespace tw::bindings {

/// Refuses tensors that are on different devices.
cuda::Site site_of(const Kernel& kernel, std::span<const Actual> actuals);

/// Through the launcher's `_cuda`, which is `pypto._kernel.cuda`. They take the GIL themselves.
cuda::Host python_host(nb::handle launcher);

/// For whatever reads a launch's tensors on the host. `what` is its name.
void require_cpu(const cuda::Site& site, std::string_view what);

void bind_cuda(nb::module_& module);

}  // namespace tw::bindings
