// The derivative of each primitive that computes with floats.
#pragma once

#include "autodiff/emitter.h"

namespace tw::autodiff {

/// Whether the result of an elementwise op changes smoothly with that input. Steps and comparisons do not.
bool passes_gradient(const Program& program, const Op& op, std::size_t input);

/// The gradient of that input, from the gradient of the result. `is_data` says that the op's other input comes straight
/// from memory or is a constant.
Value elementwise_gradient(const Op& op, std::size_t input, Value gradient, bool is_data);

/// For a Div by a broadcast value, which is `divisor` with size 1 along the `repeated` axes. The gradient of the
/// divisor has that shape. Neither divides each element, and the sum need not wait for the divisor, which is often a
/// sum itself.
Value broadcast_quotient_gradient(const Op& op, std::size_t input, Value gradient, Value divisor,
                                  const std::vector<int>& repeated);

/// Of a Reduce or a Scan that sums. The others are rewritten as sums by `linearise_combiners`.
Value sum_gradient(const Op& op, Value gradient);

/// The gradient of one operand of a Matmul, summed over the batch dims in `shared`, which are left with size 1.
/// `is_transposed` says that it is wanted column by column.
Value matmul_gradient(const Op& op, std::size_t operand, Value gradient, unsigned shared, bool is_transposed);

}  // namespace tw::autodiff
