#pragma once

#include "abi.h"

namespace tw::runtime {

/// Inspects a window of iterations, up to the first that touches what an earlier one does, and offers it to the
/// workers.
bool run_in_windows(tl::Context* context, const tl::WatchedLoop& loop);

bool run_step_by_step(tl::Context* context, const tl::WatchedLoop& loop);

}  // namespace tw::runtime
