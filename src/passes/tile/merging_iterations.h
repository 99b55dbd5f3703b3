// What the passes that run several iterations of a loop as one have in common.
#pragma once

#include "passes/analysis/loop_windows.h"

namespace tw {

/// The constant steps by which a loop's accesses move, the largest first.
std::vector<std::int64_t> steps_of(const Op& loop);

/// A copy of a loop with its own tensors, and with no `Let` that depends on the index.
Op copy_with_plain_indices(Program& program, const Op& original);

/// The checks that bound a loop's index, such as that of `x[i]`, taken out of its body.
class IndexChecks {
 public:
  /// Only those that come before the iteration's first store, since the failing iteration must have no effect.
  explicit IndexChecks(Op& loop);

  /// The number of iterations before the first that fails.
  [[nodiscard]] const Sym& passing() const { return passing_; }
  /// Appends the checks of that one, to follow the loop.
  void append_failure(Region& out);

 private:
  Loop loop_;
  Location where_;
  Region checks_;
  Sym passing_;
};

/// Makes the body do `count` of the loop's iterations from `first` on, and none from `trips` on.
void widen_windows(Program& program, Op& loop, const Windows& windows, std::int64_t step, const Sym& first,
                   const Sym& count, const Sym& trips);

/// Gives each iteration this many rows, where it had `step`.
void cut_windows(Program& program, Op& loop, const Windows& windows, std::int64_t step, const Sym& rows);

/// Merges up to `most` of the first `trips` iterations at a time. They are shared evenly, since a short last one would
/// cost a whole pass over an operand. Whatever the loop now needs goes in `out`.
void merge_iterations(Program& program, Op& loop, const Windows& windows, std::int64_t step, std::int64_t most,
                      const Sym& trips, Region& out);

}  // namespace tw
