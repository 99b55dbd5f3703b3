// Index maps that the language's own functions state, and what they may know of a tensor's order in memory.
#pragma once

#include <vector>

#include "builder/ops/operand.h"

namespace tw::ops {

/// result[i] = input[index(i)], over `Sym::axis`. Unchecked: the caller keeps the index inside the input's shape.
/// A dim that is only passed on keeps its valid extent. The others must be wholly valid.
Value reindex(Builder& builder, Value input, const Shape& shape, const std::vector<Sym>& index);

/// A formula over `Sym::axis`, at each position.
Value tabulate(Builder& builder, const Shape& shape, const Sym& formula, DType dtype);

/// The dims along which the tensor varies, from the outermost in memory to the innermost. It follows views and
/// elementwise ops back to memory, which it takes to be row-major, so it is a guide to speed and never to meaning.
std::vector<int> memory_order(Builder& builder, Value input);

}  // namespace tw::ops
