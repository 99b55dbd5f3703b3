#pragma once

#include "bindings/launch/arrays.h"
#include "driver/arguments/layouts.h"

namespace tw::bindings {

/// Most of the time spent filling a large fresh result goes on page faults, and huge pages take far fewer.
void advise_huge_pages(char* data, std::int64_t bytes);

/// Makes an unfilled array for a prepared result, and points the result at it. Other libraries get NumPy's, which the
/// launch converts once it is filled.
nb::object allocate_result(nb::handle launcher, Library library, DeviceId device, const ArgumentInfo& info,
                           tl::Argument& result);

}  // namespace tw::bindings
