// The passes over the code of the cores, in the order that they run.
#pragma once

#include <set>
#include <span>

#include "targets/ascend/code/code.h"

namespace tw::ascend {

/// Removes what nothing reads, such as the stores of a value that stayed in UB. A local tensor counts as read if any of
/// the cores reads it. Returns those of `locals` that are.
std::set<std::string> prune(std::span<CoreCode> cores, const std::set<std::string>& locals);

/// Puts in rings the buffers that one pipe fills for another inside a loop, so that the two overlap.
void double_buffer(CoreCode& code, const Chip& chip);

struct Overflow {
  std::int64_t bytes = 0;         ///< What UB would need. Zero if everything fits.
  std::vector<const Op*> blocks;  ///< Those whose tiles are most to blame.
};

/// Gives each buffer an address. Buffers that are never live together share memory.
Overflow place_buffers(CoreCode& code, const Chip& chip);

/// Adds a flag or a barrier wherever two instructions touch the same memory, one of them writes it, and nothing orders
/// them yet. Needs: placed buffers, since sharing memory makes dependences.
void synchronise(CoreCode& code, const Chip& chip);

}  // namespace tw::ascend
