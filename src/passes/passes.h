// The passes, in the order that pipeline.cpp runs them. Each lives in the file of its name.
#pragma once

#include <vector>

#include "ir/program.h"
#include "passes/machine.h"
#include "passes/pipeline.h"

namespace tw {

/// Gives parameters the strides and aliasing that one variant may assume.
void bind_layouts(Program& program, const std::vector<Layout>& layouts);

/// Shrinks every value to its valid extents, so that no later pass knows of valid shapes.
/// Leaves: the tensor graph. Extents that a loop or branch changes are kept in integer variables.
void resolve_extents(Program& program);

/// Removes repeated ops, casts that change nothing, checks that hold, and control flow that is decided.
/// Needs: the tensor graph.
void simplify(Program& program);

/// Removes whatever reaches neither a parameter nor a check. Runs at any stage after the recorded one.
void remove_dead_code(Program& program);

/// Runs INT64 sums and products in 32 bits, with the arithmetic around them, where only their low bits are used, or
/// where they cannot be larger: `cast<i32>(sum(cast<i64>(x)))` becomes `sum(x)`. Needs: the tensor graph.
void narrow_integers(Program& program);

/// Gives each iteration its own copy of a local tensor that it overwrites before reading, and drops stores that
/// nothing can see. Needs: the tensor graph.
void localise_memory(Program& program);

void promote_locals(Program& program);
void bufferize(Program& program);

/// Gives an Exp the attribute `Literal{0}` where its input provably never exceeds zero, as a value less a maximum
/// that includes it does not. Targets have a shorter routine for that case. Needs: the tensor graph.
void bound_exponents(Program& program);

/// Turns each store, and each value that must be in memory, into a block that computes it an element at a time.
/// Leaves: no tensor work outside blocks.
void form_blocks(Program& program);

/// Lets a name that only one side of a branch changes keep its memory, so that the other side copies nothing.
void coalesce_copies(Program& program);

/// Lets the pieces of a concatenation write its destination themselves, where a block only copied it there.
void forward_concat_operands(Program& program);

/// Updates a slice where it lies, where `x[slice] += y` took a copy, changed that and put it back.
void update_in_place(Program& program);

/// Lets a matmul, reduction or scan write its destination itself, where a block only copied its result there. A matmul
/// can also add to it.
void forward_results(Program& program);

/// Marks the loops whose iterations provably touch nothing that another writes.
void find_independent_loops(Program& program);

/// Merges the iterations of an independent loop over adjacent windows, where each is too small to be efficient.
void retile_loops(Program& program, const Machine& machine);

/// Splits long reductions with few results into independent parts. The parts depend on the shape alone.
void split_reductions(Program& program, const Machine& machine);

/// Runs each matmul a tile at a time with the blocks that make its rows and use its results.
void tile_matmuls(Program& program, const Machine& machine);

/// Where a matmul computes its right operand, does so in pieces that stay in the cache or, for one row, in registers.
/// Leaves: every operand of a matmul a load.
void stage_operands(Program& program);

/// Runs neighbouring blocks a few rows at a time, in one independent loop, and shrinks their temporaries to match.
/// Leaves: the tile graph.
void tile(Program& program, const Machine& machine);

/// Merges neighbouring blocks over one domain, passing values in registers, and drops the stores that this
/// leaves unread.
void fuse(Program& program);

/// Lets a store to a 16-bit float do the rounding of the cast before it.
void fold_roundings(Program& program);

/// Marks the other loops whose offsets the scalar part alone can work out, to be compared at run time.
void plan_inspectors(Program& program);

/// Before a loop that may be shared out, makes the checks that its first iteration makes before its first store.
/// Otherwise other workers could change the arguments of a call that fails before it has stored anything.
void hoist_checks(Program& program);

/// Lets neighbouring blocks and loops that do not depend on each other run side by side.
void share_phases(Program& program, const Machine& machine);

/// Chooses the loops to offer to the workers, and estimates their work.
void schedule(Program& program, const Machine& machine);

/// Places local tensors: on the stack, in the memory of a dead tensor, or in new scratch. Leaves: the execute graph.
void plan_scratch(Program& program, const Machine& machine);

}  // namespace tw
