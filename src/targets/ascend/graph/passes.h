// The passes that only Ascend has, in the order that pipeline.cpp runs them among the shared ones.
#pragma once

#include "passes/pipeline.h"
#include "targets/ascend/chip.h"
#include "targets/common/sizes.h"

namespace tw::ascend {

/// Says, by a lower bound of 1 on their strides, which arguments have positive strides and no elements that overlap.
/// Needs: bound layouts.
void bind_positive_strides(Program& program, const std::vector<Example>& examples);

/// Makes the user's suggested tile shapes binding on the shared passes.
void adopt_hints(Program& program);

/// Leaves: every matmul with two operands of one dtype that the cube unit can load, and a target that it can store to.
/// One that no cube unit can compute becomes a reduction.
void legalise_matmuls(Program& program, const Chip& chip);

/// Splits an axis that indices divide by a constant, as those of a group's scale do, so that they have strides again.
void split_divided_axes(Program& program);

/// Leaves: every matmul one tile of its result, in independent loops, with a K that is not zero.
void tile_for_cube(Program& program, const Chip& chip, const std::vector<Example>& examples);

/// Marks as parallel the loops whose iterations are dealt out: to groups of cores if they need both kinds, and
/// otherwise to single cores. Leaves: the execute graph, with all but scalar work inside a loop that is dealt to single
/// cores.
void schedule(Program& program, const Chip& chip, const std::vector<Example>& examples);

std::vector<Pass> pipeline(const Chip& chip, const std::vector<Layout>& layouts, const std::vector<Example>& examples);

}  // namespace tw::ascend
