#pragma once

#include <string_view>

#include "ir/program.h"

namespace tw {

/// The inverse of `to_string(Program)`. Text that is not a valid program gets a Value error at its line.
///
///     kernel double  # recorded graph
///       argument x: f32[n]
///       result y: f32[n]
///       sum: f32[n] = add x, x
///       store y <- sum at [a0]
///
/// Regions are indented. A name that first appears in an argument's shape is a dynamic dim.
Program parse_program(std::string_view text);

}  // namespace tw
