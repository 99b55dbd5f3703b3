// After `x = a if c else b`, the variable behind `x` is a copy, yet to Python `x` is `a` or `b`. Such handles may
// alias under a run-time condition, and a write to one is repeated on the other. Passes drop the repeats nobody reads.
#pragma once

#include <set>

#include "builder/state.h"

namespace tw {

/// The condition under which two handles share their elements. Its symbols may need lifting.
Sym same_object(BuilderState& state, Value a, Value b);

/// The handles that `value` may share its elements with, its own root included.
std::set<Value> may_aliases_of(BuilderState& state, Value value);

void add_may_alias(BuilderState& state, Value a, Value b, const Sym& condition);

/// Makes `chosen`, which is `first` if the condition holds and otherwise `second`, alias whatever they may.
void inherit_may_aliases(BuilderState& state, Value chosen, const Sym& condition, std::optional<Value> first,
                         std::optional<Value> second);

/// Call it after each write.
void propagate_write(BuilderState& state, TensorId written);

/// Forgets a handle that can no longer be named, which keeps chains of choices linear.
void drop_may_aliases(BuilderState& state, Value value);

}  // namespace tw
