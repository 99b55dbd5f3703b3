// The short sequences of ops that move values between variables.
#pragma once

#include "builder/state.h"

namespace tw {

/// Whether it is provably 0 or 1.
bool is_flag(const Sym& value);

/// `select`, in a form that the simplifier knows to be 0 or 1 where both sides are.
Sym choose_integer(const Sym& condition, const Sym& if_true, const Sym& if_false);

/// New symbols for the valid extents of a local tensor; the shape of a parameter.
Shape put_valid_shape(BuilderState& state, Place place, TensorId tensor);

/// A variable that takes values across the edge of a loop or branch.
TensorId declare_slot(BuilderState& state, Place place, DType dtype, Shape shape, bool zeroed);

/// `target` takes the elements and valid extents of `source`. Dims that differ in form are cut to fit.
void put_assign(BuilderState& state, Place place, TensorId target, TensorId source);

/// Stores the valid elements of `source` at the same row-major positions of `target`.
void put_store_flat(BuilderState& state, Place place, TensorId target, TensorId source);

void put_assign_integer(BuilderState& state, Place place, TensorId target, const Sym& value);
Sym put_read_integer(BuilderState& state, Place place, TensorId source, Sym symbol, bool from_data);

/// Puts `ops` under a condition.
void put_if(BuilderState& state, Place place, const Sym& condition, Region ops);

}  // namespace tw
