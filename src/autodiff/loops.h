// Puts loops in the form that the reverse sweep needs.
#pragma once

#include <map>
#include <set>

#include "autodiff/tapes.h"

namespace tw::autodiff {

/// Whether a loop only adds to one of the values that it carries, and uses it for nothing else.
bool is_summed(const Op& loop, std::size_t position, const Program& program, const std::vector<int>& uses);

/// Makes each conditional loop a counted one. A copy of it runs first, on copies of the memory that it writes, to
/// count.
void count_trips(Program& program);

/// Makes a loop that loads `k[head // 4]` two: over the groups, and within one. Each group's gradient is then its own.
/// Needs: no conditional loop.
void split_divided_loops(Program& program);

/// Cuts each loop whose tapes may outgrow `budget` bytes into segments. Only the state between segments is then taped
/// for the whole loop, so memory grows as the square root of the trips: Griewank, "Achieving logarithmic growth of
/// temporal and spatial complexity in reverse automatic differentiation" (1992), with two levels.
/// Returns the first result of each loop that need not run its last iteration.
std::set<TensorId> add_checkpoints(Program& program, const std::map<const Op*, TapeUse>& tapes, std::int64_t budget);

}  // namespace tw::autodiff
