// Run-time loops and branches.
#pragma once

#include <cstdint>
#include <string>

#include "builder/builder.h"

namespace tw {

/// How many loops and branches are open.
int open_depth(const Builder& builder);

/// How many of them are around the innermost definition among the expression's symbols.
int depth_of(Builder& builder, const Sym& value);

/// How many ops so far have written a tensor that was made inside no more than `depth` of them.
std::int64_t writes_up_to(const Builder& builder, int depth);

/// The condition as 0 or 1, and as a constant if enclosing branches or earlier checks settle it.
Sym truth(Builder& builder, const Sym& condition);

/// Returns the index, which runs from 0.
Sym open_loop(Builder& builder, const Sym& trips, std::string name);
/// A loop that runs if the condition holds, and ends only by `continue_if`. Returns the index.
Sym open_while(Builder& builder, const Sym& condition);
/// Call it once, directly in a loop's body. Unless the condition holds, this iteration is the last.
void continue_if(Builder& builder, const Sym& condition);
void open_branch(Builder& builder, const Sym& condition);
void open_else(Builder& builder);
/// Ends the innermost loop or branch, and returns its number.
int close_construct(Builder& builder);
/// Forgets the loops and branches that are open below `depth`, so that they can be recorded again.
void abandon_constructs(Builder& builder, int depth);

/// See leaf.h.
Sym presence(Builder& builder, Value value);
void check_present(Builder& builder, const Sym& presence);
/// Tells the builder that the front end can no longer name the handle.
void release(Builder& builder, Value value);

/// The condition under which they are one object to the front end.
Sym identical(Builder& builder, Value a, Value b);
/// The condition under which one variable can hold both: 0 unless their dtypes, ranks and static dims agree.
Sym same_type(Builder& builder, Value a, Value b);

}  // namespace tw
