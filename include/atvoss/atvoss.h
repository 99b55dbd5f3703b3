// Fused operators as C++ expressions. docs/cpp-expressions.md is the reference.
#pragma once

#include "atvoss/arguments.h"       // IWYU pragma: export
#include "atvoss/builders.h"        // IWYU pragma: export
#include "atvoss/device_adapter.h"  // IWYU pragma: export
#include "atvoss/functions.h"       // IWYU pragma: export
