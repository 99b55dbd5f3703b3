#pragma once

#include "ir/program.h"

namespace tw {

/// Whether the op is a branch that holds the user's own backward, and that only `differentiate` enters.
bool is_gradient_rule(const Op& op);

/// Removes what only says how to differentiate the program.
///
/// Before, in the recorded graph:
///     argument x: f32[8]
///     result y: f32[8]
///     rounded: f32[8] = rint x
///     kept: f32[8] = detach rounded
///     if 0
///       g: f32[8] = cotangent kept
///       backpropagate g, x
///     store y <- kept at [a0]
/// After:
///     rounded: f32[8] = rint x
///     kept: f32[8] = copy rounded
///     store y <- kept at [a0]
void drop_gradient_rules(Program& program);
void drop_gradient_rules_in(Region& ops);

}  // namespace tw
