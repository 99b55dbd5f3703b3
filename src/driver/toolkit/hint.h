#pragma once

#include <string>

#include "driver/toolkit/totals.h"

namespace tw {

/// A sentence or two on what limits a kernel that has run, and what to try.
std::string hint_for(const KernelTotals& kernel, const Peaks& peaks);

}  // namespace tw
