#pragma once

#include "ir/program.h"

namespace tw {

/// Peels the first iteration off a loop that starts a sum in it, and moves what only the last does to after the loop,
/// so that a reduction loop is left.
///
/// Before, in the tile graph:
///     argument x: f32[9]
///     argument y: f32
///     for i < 9
///       if i == 0
///         block []
///           first: f32 = load x at [i]
///           store y <- first at []
///       else
///         block []
///           v: f32 = load x at [i]
///           store y <- v at [] by Sum
/// After:
///     block []
///       first: f32 = load x at [0]
///       store y <- first at []
///     for i < 8
///       block []
///         v: f32 = load x at [i + 1]
///         store y <- v at [] by Sum
void peel_loops(Program& program);

}  // namespace tw
