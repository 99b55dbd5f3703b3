#pragma once

#include <span>
#include <vector>

#include "abi.h"
#include "driver/arguments/layouts.h"
#include "targets/common/sizes.h"

namespace tw {

/// What a launch's arguments show to a target that specialises on sizes. Results show nothing.
std::vector<Example> find_examples(const Program& program, std::span<const ArgumentInfo> infos,
                                   std::span<const tl::Argument> arguments);

}  // namespace tw
