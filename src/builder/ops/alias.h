// Handles that share another tensor's elements, and the one way to write through any handle.
#pragma once

#include <optional>
#include <vector>

#include "builder/ops/core.h"

namespace tw::ops {

/// A reshape that stays the same tensor as its input.
Value alias(Builder& builder, Value input, const Shape& shape, const std::optional<Shape>& valid);

/// Bytes as twice as many four-bit elements along the last dim, the low half of each byte first.
Value alias_nibbles(Builder& builder, Value bytes, Nibble nibble);

/// A new U8 tensor with the layout that `alias_nibbles` reads.
Value pack_nibbles(Builder& builder, Value input);

Variable read_alias(Builder& builder, const Variable& alias);

/// An unchecked `Store` into a resolved handle, which may be an alias. `indices` go with `access.indirect_dims`.
void write(Builder& builder, const Variable& target, Variable value, Access access, std::vector<TensorId> indices = {});

/// The value in a dtype that a store or an assignment rounds just as `target` should.
Variable ready_to_store(Builder& builder, const Variable& value, const Variable& target);

/// Refuses an in-place operation whose result is of a higher category than its target.
void check_can_hold(const Builder& builder, const Variable& target, DType result);
/// The same for a store that adds or multiplies.
void check_can_combine(const Builder& builder, const Variable& target, DType operand);

}  // namespace tw::ops
