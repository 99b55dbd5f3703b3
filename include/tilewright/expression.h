// How atvoss.h reaches libtilewright. Programs that were compiled against it pass these, so they only ever grow.
#pragma once

#include <cstdint>

#include "tilewright/tensor.h"

namespace tilewright::expression {

// Wide, so that a node has no padding.
enum class Code : std::int32_t {  // NOLINT(performance-enum-size)
  Input,                          ///< A tensor argument that is not written back. `integer` is its position.
  Output,                         ///< One that has no value until it is assigned.
  InOut,
  Scalar,     ///< An INT64 or FLOAT64 argument of rank 0.
  Temporary,  ///< `integer` is its number.
  Literal,    ///< `real`, or `integer` unless the dtype is a float.
  Assign,     ///< (target, value). The target's node is marked `is_target`, and is not read.
  Add,
  Subtract,
  Multiply,
  Divide,
  Max,
  Min,
  Less,
  LessEqual,
  Equal,
  NotEqual,
  And,
  Or,
  Not,
  Negate,
  Abs,
  Exp,
  Log,
  Sqrt,
  Rsqrt,
  Tanh,
  Sigmoid,
  Select,
  Power,  ///< To `real`.
  Cast,   ///< `integer` is an Atvoss::CastMode.
  // `integer` is 1 for work along each row of a tile, and 0 for each column.
  ReduceSum,
  ReduceMean,
  ReduceMax,
  ReduceMin,
  Broadcast,
};

/// Nodes are evaluated in order.
struct Node {
  Code code;
  std::int32_t dtype;        ///< Of its result, as a tilewright_dtype.
  std::int32_t operands[3];  ///< Positions of earlier nodes, or -1.
  std::int32_t is_target;
  std::int64_t integer;
  double real;
};

/// As a tile's width: the last dim of the first argument.
constexpr std::int32_t kLastDim = -1;

struct Program {
  const Node* nodes;
  std::int32_t node_count;
  std::int32_t tile_rows;
  std::int32_t tile_width;
};

extern "C" {
/// Compiles the program on first need, and runs it. If it fails, it prints why and returns -1.
[[gnu::visibility("default")]] int tilewright_run_expression(const Program* program, const tilewright_tensor* arguments,
                                                             int count);
/// The same text, for this thread's last call.
[[gnu::visibility("default")]] const char* tilewright_expression_error();
}

}  // namespace tilewright::expression
