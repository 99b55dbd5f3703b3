#pragma once

#include <vector>

#include "ir/program.h"

namespace tw {

/// What a device's execute graph does with each of the user's lines: who runs its loops, where its barriers are, and
/// what stays out of global memory.
std::vector<Remark> explain_schedule(const Program& program);

}  // namespace tw
