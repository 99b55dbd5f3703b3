#pragma once

#include "bindings/launch/arrays.h"
#include "driver/arguments/layouts.h"

namespace tw::bindings {

/// Makes an unfilled array for a prepared result, and points the result at it. Other libraries get NumPy's, which the
/// launch converts once it is filled.
nb::object allocate_result(nb::handle launcher, Library library, DeviceId device, const ArgumentInfo& info,
                           tl::Argument& result);

}  // namespace tw::bindings
