#pragma once

#include "bindings/launch/python.h"

namespace tw::bindings {

void bind_launch_graph(nb::module_& module);

}  // namespace tw::bindings
