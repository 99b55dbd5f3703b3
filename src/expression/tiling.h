// How an expression's flat arguments fall into tiles.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "abi.h"
#include "tilewright/expression.h"

namespace tw::expression {

using tilewright::expression::Code;
using tilewright::expression::Node;

/// An argument's dims in a recording. A size of kDynamic is read at launch, and a scalar has none.
using Dims = std::vector<std::int64_t>;
constexpr std::int64_t kDynamic = -1;

/// One launch. Tensors have the dims [tiles, rows, width] or, if the expression is elementwise, only one.
struct Part {
  std::vector<Dims> dims;
  std::vector<tl::Argument> arguments;
};

/// The whole tiles, then a shorter one, then what is left of a row. Throws if an argument is too small.
std::vector<Part> cut_into_parts(const tilewright::expression::Program& program,
                                 std::span<const tilewright_tensor> arguments);

}  // namespace tw::expression
