// Reading and writing at positions that come from a tensor. Every index is checked, and none may be negative.
#pragma once

#include <cstdint>

#include "builder/ops/operand.h"

namespace tw::ops {

/// result[i] = input[i, with `dim` replaced by index[i]].
Value gather(Builder& builder, Value input, std::int64_t dim, Value index);

/// The slices at which the indices, broadcast together, point along ascending `dims`. The indices' dims take the place
/// of those if they are adjacent, and otherwise come first.
Value index_select(Builder& builder, Value input, const std::vector<std::int64_t>& dims,
                   const std::vector<Value>& indices);

/// The inverse of `gather`, in place. Without a combiner, the last of several equal indices wins.
void scatter(Builder& builder, Value target, std::int64_t dim, Value index, const Operand& source, Combiner combiner);

/// The inverse of `index_select`, in place. The source broadcasts to the shape that would have been selected.
void index_put(Builder& builder, Value target, const std::vector<std::int64_t>& dims, const std::vector<Value>& indices,
               const Operand& source, Combiner combiner);

/// Stops the kernel unless each valid element is from 0 to `size - 1`. `what` names the range in the message.
void check_indices(Builder& builder, Value index, const Sym& size, const std::string& what);

}  // namespace tw::ops
