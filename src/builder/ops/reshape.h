#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "builder/ops/core.h"

namespace tw::ops {

/// The sizes that the user gave, with any -1 worked out, and checked to hold as many elements as `source`.
Shape reshaped_dims(Builder& builder, const Shape& source, const Shape& shape);

/// The position in a tensor of shape `source` of the element at `index` in its reshape to `shape`.
std::vector<Sym> reshape_index(const Shape& source, const Shape& shape, const std::vector<Sym>& index);

/// What a reshape does if the valid elements would not form a corner.
enum class Gaps : std::uint8_t {
  Refused,  ///< The kernel stops.
  Zeros,    ///< The valid corner grows to hold them, with zeros between.
};

// These take a checked shape.

/// Each element keeps its row-major position in the whole shape.
Variable reshaped(Builder& builder, const Variable& input, const Shape& shape, Gaps gaps);

/// The valid elements fill the stated corner, in row-major order. If the two counts differ, each set of dims that merge
/// or split is filled on its own, and ends early or in zeros.
Variable packed(Builder& builder, const Variable& input, const Shape& shape, const Shape& valid);

/// What an in-place reshape with stated extents reads: as `packed` if the counts agree, and otherwise the root's
/// elements in their places.
Variable aliased(Builder& builder, const Variable& root, const Shape& shape, const Shape& valid);
Sym alias_moves_elements(Builder& builder, const Variable& root, const Shape& shape, const Shape& valid);

Value reshape(Builder& builder, Value input, const Shape& shape, const std::optional<Shape>& valid);
/// For operations that would take the zeros in gaps for data.
Value reshape_corner(Builder& builder, Value input, const Shape& shape);

/// A reshape that merges dims, done as a store. It costs memory, but no index is ever divided, so the input is still
/// computed in whole vectors.
Value merge_dims(Builder& builder, Value input, const Shape& shape);

}  // namespace tw::ops
