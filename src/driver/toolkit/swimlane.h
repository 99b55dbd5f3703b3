#pragma once

#include <string>

#include "driver/toolkit/profile.h"

namespace tw {

/// merged_swimlane.json: a process for each thread that launched kernels, with a lane for its launches and one for
/// each worker. The kernels' totals are in its summary.
std::string swimlane_json(const Recording& recording, const Peaks& peaks);

}  // namespace tw
