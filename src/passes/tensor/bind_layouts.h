#pragma once

#include "ir/program.h"
#include "passes/pipeline.h"

namespace tw {

/// Gives parameters the strides and aliasing that one variant may assume. Here `x` is column-major.
///
/// Before, in the recorded graph:
///     argument x: f32[m, n]
///     result y: f32[m, n]
///     store y <- x at [a0, a1]
/// After:
///     argument x: f32[m, n] strides [1, x_stride1]
///     result y: f32[m, n]
///     store y <- x at [a0, a1]
void bind_layouts(Program& program, const std::vector<Layout>& layouts);

}  // namespace tw
