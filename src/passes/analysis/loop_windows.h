// Sees a loop as one that slides a window along an axis of each of its blocks.
#pragma once

#include <map>
#include <optional>

#include "ir/program.h"

namespace tw {

/// Iteration `i` works on the rows from `step * i` on, and every row is treated alike. So any cut of the rows into
/// iterations has the same effect.
struct Windows {
  std::map<const Op*, int> axes;  ///< Of the blocks that work on rows. The others do the same in every iteration.
  std::map<TensorId, int> dims;   ///< Of the iteration's own tensors that hold rows.
};

/// Needs: an independent loop or a reduction loop, whose body has no `Let` that depends on its index. The rows of a
/// matmul that adds to an outer tensor may be along K.
std::optional<Windows> find_windows(const Program& program, const Op& loop, std::int64_t step);

/// If `extent` is `clamp(total - step * index, 0, step)`, the total, which is at most `step * trips`.
std::optional<Sym> total_rows(const Sym& extent, const Loop& loop, std::int64_t step);

/// Gives whatever differs between iterations a new first axis, of one row, so that the loop has windows with step 1.
/// Returns false, with the loop in no usable state, if it cannot.
bool add_unit_windows(Program& program, Op& loop);

}  // namespace tw
