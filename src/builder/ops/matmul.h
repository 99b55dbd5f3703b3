#pragma once

#include "builder/ops/core.h"

namespace tw::ops {

struct Transposed {
  bool left = false;   ///< Stored [..., K, M].
  bool right = false;  ///< Stored [..., N, K].
};

/// PyTorch's matmul, with batch dims that broadcast and vectors on either side. The operands are rounded to their
/// dtypes and the result is not. Its dtype is the promoted one, but at least I32 for integers.
Value matmul(Builder& builder, Value left, Value right, Transposed transposed);

/// `OpCode::PackedMatmul` of these inputs. Recording the decomposition has checked their shapes.
Value packed_matmul(Builder& builder, const std::vector<Value>& inputs, const Packing& packing);

}  // namespace tw::ops
