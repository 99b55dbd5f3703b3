#pragma once

#include "ir/program.h"

namespace tw {

/// The part of `verify` that checks parallel loops, placements and barriers.
void verify_schedule(const Program& program);

}  // namespace tw
