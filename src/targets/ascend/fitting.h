// Making a kernel's tiles fit UB.
#pragma once

#include "targets/ascend/lowering/lower.h"

namespace tw::ascend {

/// Lowers with ever smaller tiles, until they fit. Leaves: pruned code with placed buffers, and its names.
Lowered lower_to_fit(const Plan& plan, std::optional<Names>& names);

/// Whether that leaves alone the tiles of blocks that hand their values on in UB, which they could then no longer do.
bool keeps_blocks_fused(const Plan& plan);

}  // namespace tw::ascend
