#include "builder/ops/matmul.h"

#include <array>
#include <utility>

#include "builder/ops/cast.h"
#include "builder/ops/layout.h"
#include "builder/ops/operand.h"
#include "support/text.h"

namespace tw::ops {
namespace {

DType matmul_dtype(const Builder& builder, const Variable& left, const Variable& right) {
  for (const Variable* operand : {&left, &right}) {
    if (operand->dtype == DType::Bool)
      builder.fail(ErrorKind::Type, "matmul takes numbers, not DT_BOOL; cast it first");
    if (operand->shape.empty())
      builder.fail(ErrorKind::Shape, "matmul needs a rank of at least 1; scale with * instead");
  }
  const DType dtype = result_type(builder, std::array{Input{Value{}, left}, Input{Value{}, right}});
  return is_float(dtype) ? dtype : compute_type(dtype);
}

/// The last two dims in the order that the matmul wants. A vector gains a dim of size 1 at `unit_dim`.
Variable as_matrices(Builder& builder, const Variable& operand, bool transposed, int unit_dim) {
  const int rank = rank_of(operand);
  if (rank == 1) return insert_dim(builder, operand, unit_dim);
  if (!transposed) return operand;
  std::vector<int> order(rank);
  for (int dim = 0; dim < rank; ++dim) order[dim] = dim;
  std::swap(order[rank - 1], order[rank - 2]);
  return permuted(builder, operand, order);
}

Shape batch_of(const Variable& matrices) { return {matrices.shape.begin(), matrices.shape.end() - 2}; }

Shape matrices_shape(Shape batch, const Sym& rows, const Sym& columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

}  // namespace

Value matmul(Builder& builder, Value left, Value right, Transposed transposed) {
  const Variable first = read(builder, left);
  const Variable second = read(builder, right);
  const DType dtype = matmul_dtype(builder, first, second);
  const bool bytes = is_byte_integer(first.dtype) && is_byte_integer(second.dtype);
  const auto rounded = [&](const Variable& operand) {
    const Variable exact = convert(builder, operand, type_of(operand));
    return bytes ? exact : coerce(builder, exact, dtype);
  };
  Variable a = as_matrices(builder, rounded(first), transposed.left, 0);
  Variable b = as_matrices(builder, rounded(second), transposed.right, 1);

  const Sym rows = a.shape[a.shape.size() - 2];
  const Sym columns = b.shape.back();
  const Sym depth_of_b = b.shape[b.shape.size() - 2];
  const Sym k = depth_of_b.constant() ? depth_of_b : a.shape.back();
  require_of_shapes(builder, eq(a.shape.back(), depth_of_b),
                    "matmul cannot multiply {} by {}: the inner sizes differ (shapes shown after a_trans and b_trans)",
                    a.shape, b.shape);
  const Shape batch = broadcast_shapes(builder, batch_of(a), batch_of(b));
  a = broadcast(builder, a, matrices_shape(batch, rows, k));
  b = broadcast(builder, b, matrices_shape(batch, k, columns));

  Variable result = make(builder, {.code = OpCode::Matmul, .inputs = {a.tensor, b.tensor}}, compute_type(dtype),
                         {dtype}, matrices_shape(batch, rows, columns));
  if (rank_of(first) == 1) result = remove_dim(builder, result, rank_of(result) - 2);
  if (rank_of(second) == 1) result = remove_dim(builder, result, rank_of(result) - 1);
  return builder.add(result);
}

Value packed_matmul(Builder& builder, const std::vector<Value>& inputs, const Packing& packing) {
  if (!packing.is_valid()) builder.fail(ErrorKind::Value, "this is not a layout that pypto.repack makes");
  Op op{.code = OpCode::PackedMatmul, .attributes = packing};
  Variable input;
  for (const Value each : inputs) {
    input = read(builder, each);
    op.inputs.push_back(convert(builder, input, type_of(input)).tensor);
  }
  return builder.add(make(builder, std::move(op), DType::F32, {DType::F32}, input.shape));
}

}  // namespace tw::ops
