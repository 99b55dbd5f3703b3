#pragma once

#include <string_view>
#include <vector>

#include "driver/target.h"

namespace tw {

/// One target or, for the name of a family such as "cuda", its usual architectures. For any other name, it throws an
/// Unsupported error that lists the targets.
std::vector<const Target*> targets_named(std::string_view name);

}  // namespace tw
