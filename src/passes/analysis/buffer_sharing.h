#pragma once

#include <unordered_map>

#include "ir/program.h"

namespace tw {

/// Which values of a tensor graph live in one buffer: each carried value, Empty and Insert has an entry, and those that
/// share a buffer have the same one. A chain in which each value is the next one's destination or input shares, so
/// that it is updated in place. Two values that one loop or branch carries never do.
std::unordered_map<TensorId, TensorId> share_buffers(const Program& program);

}  // namespace tw
