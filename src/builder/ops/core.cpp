#include "builder/ops/core.h"

#include <algorithm>
#include <utility>

#include "abi.h"
#include "builder/control.h"
#include "builder/ops/alias.h"
#include "builder/ops/gradients.h"
#include "support/text.h"

namespace tw::ops {
namespace {

std::vector<TensorId> tensors_of(const std::vector<Variable>& variables) {
  std::vector<TensorId> tensors;
  tensors.reserve(variables.size());
  for (const Variable& variable : variables) tensors.push_back(variable.tensor);
  return tensors;
}

/// Replaces the first `{}` from `from` on, and returns the position after what took its place.
std::size_t fill_field(std::string& text, std::size_t from, const std::string& with) {
  const std::size_t at = text.find("{}", from);
  if (at == std::string::npos) return text.size();
  text.replace(at, 2, with);
  return at + with.size();
}

void require_equal_dims(Builder& builder, const Sym& a, const Sym& b, std::string_view text, const Shape& first,
                        const Shape& second) {
  require_of_shapes(builder, eq(a, b), text, first, second);
  builder.assume_no_broadcast(a, b);
}

}  // namespace

Variable read(Builder& builder, Value value) {
  const Variable variable = builder.resolve(value);
  return variable.alias_of ? read_alias(builder, variable) : variable;
}

Value publish(Builder& builder, const Variable& result, const Variable& source) {
  if (result.tensor != source.tensor) return builder.add(result);
  return builder.add(make(builder, {.code = OpCode::Copy, .inputs = {result.tensor}}, stored_dtype(builder, result),
                          type_of(result), result.shape));
}

Value add_view(Builder& builder, const Variable& window) {
  const Value value = builder.add(window);
  builder.expect_read(value);
  return value;
}

DType stored_dtype(const Builder& builder, const Variable& variable) {
  return builder.program()[variable.tensor].dtype;
}

Shape extents(Builder& builder, const Variable& variable) {
  return variable.shape.empty() ? Shape{} : builder.valid_shape(variable.tensor);
}

Shape resolve_all(Builder& builder, Shape values) {
  for (Sym& value : values) value = builder.resolve(value);
  return values;
}

Variable make(Builder& builder, Op op, DType stored, Type type, Shape shape) {
  check_rank(builder, shape.size());
  const bool stops = gradients_are_stopped(builder) && !op.inputs.empty();
  const TensorId tensor = builder.emit(std::move(op), stored, shape);
  const Variable result{.tensor = tensor, .dtype = type.dtype, .shape = std::move(shape), .nibble = type.nibble};
  return stops ? detached(builder, result) : result;
}

Variable compute(Builder& builder, OpCode code, DType dtype, const std::vector<Variable>& inputs) {
  if (info(code).compares) dtype = DType::Bool;
  const DType stored = is_float(dtype) && code != OpCode::Bitcast ? compute_type(dtype) : dtype;
  return make(builder, {.code = code, .inputs = tensors_of(inputs)}, stored, {dtype}, inputs.front().shape);
}

Variable compute_with(Builder& builder, OpCode code, const Variable& input, double number) {
  const DType dtype = is_float(input.dtype) ? compute_type(input.dtype) : input.dtype;
  return compute(builder, code, input.dtype, {input, constant(builder, dtype, input.shape, number)});
}

Variable choose(Builder& builder, const Variable& condition, const Variable& if_true, const Variable& if_false) {
  DType stored = stored_dtype(builder, if_true);
  if (stored != stored_dtype(builder, if_false)) stored = compute_type(stored);
  return make(builder, {.code = OpCode::Select, .inputs = tensors_of({condition, if_true, if_false})}, stored,
              type_of(if_true), condition.shape);
}

Variable constant(Builder& builder, DType dtype, const Shape& shape, double number) {
  const Literal literal =
      is_float(dtype) ? Literal{.real = number} : Literal{.integer = static_cast<std::int64_t>(number)};
  return make(builder, {.code = OpCode::Constant, .attributes = literal}, dtype, {dtype}, shape);
}

Variable index_value(Builder& builder, DType dtype, const Shape& shape, const Sym& formula) {
  return make(builder, {.code = OpCode::IndexValue, .attributes = Formula{formula}}, dtype, {dtype}, shape);
}

Variable declare(Builder& builder, Type type, DType stored, const Shape& shape, bool zeroed) {
  return make(builder, {.code = OpCode::Declare, .attributes = Storage{.zeroed = zeroed}}, stored, type, shape);
}

Variable remap(Builder& builder, const Variable& input, Shape shape, std::vector<Sym> index, Shape valid) {
  Op op{.code = OpCode::Remap, .inputs = {input.tensor}, .attributes = Mapping{std::move(index), std::move(valid)}};
  return make(builder, std::move(op), stored_dtype(builder, input), type_of(input), std::move(shape));
}

Variable crop(Builder& builder, const Variable& input, const Shape& shape, const Shape& valid) {
  return remap(builder, input, shape, identity_index(shape.size()), valid);
}

Variable emit_cast(Builder& builder, const Variable& input, DType dtype, Conversion conversion) {
  return make(builder, {.code = OpCode::Cast, .inputs = {input.tensor}, .attributes = conversion}, dtype, {dtype},
              input.shape);
}

int normalize_dim(const Builder& builder, std::int64_t dim, int rank) {
  if (dim < -rank || dim >= rank) {
    builder.fail(ErrorKind::Index, cat("dim ", dim, " is out of range for a tensor of rank ", rank,
                                       rank > 0 ? cat("; use a dim from ", -rank, " to ", rank - 1) : ""));
  }
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

void check_rank(const Builder& builder, std::size_t rank) {
  if (rank > tl::kMaxRank) {
    builder.fail(ErrorKind::Unsupported, cat("this needs a tensor of rank ", rank, ", but the limit is ", tl::kMaxRank,
                                             "; merge some dims with reshape"));
  }
}

Shape checked_shape(Builder& builder, const Shape& shape) {
  check_rank(builder, shape.size());
  Shape result = resolve_all(builder, shape);
  std::int64_t elements = 1;
  for (Sym& dim : result) {
    require(builder, le(0, dim), ErrorKind::Shape, "a size cannot be negative, but this one is {}", {dim});
    dim = max(dim, 0);
    constexpr std::int64_t kMostElements = std::int64_t{1} << 56;
    if (__builtin_mul_overflow(elements, std::max<std::int64_t>(dim.constant().value_or(1), 1), &elements) ||
        elements > kMostElements) {
      builder.fail(ErrorKind::Memory, cat("the shape ", to_string(shape), " has more than 2^56 elements"));
    }
  }
  return result;
}

void require(Builder& builder, const Sym& condition, ErrorKind kind, const std::string& text,
             const std::vector<Sym>& values) {
  // An index or a divisor may be wrong only in an iteration or a branch that never runs.
  const bool may_be_skipped = open_depth(builder) > 0 && (kind == ErrorKind::Index || kind == ErrorKind::ZeroDivision);
  if (condition.constant() != 0 || may_be_skipped) {
    builder.check(condition, kind, text, values);
    return;
  }
  std::string message = text;
  std::size_t from = 0;
  for (const Sym& value : values) from = fill_field(message, from, to_string(value));
  builder.fail(kind, message);
}

std::string describe(const Shape& shape, std::vector<Sym>& values) {
  const auto field = [&](const Sym& dim) -> std::string {
    if (dim.constant()) return to_string(dim);
    if (values.size() >= tl::kFaultValues) return "?";
    values.push_back(dim);
    return "{}";
  };
  return cat("[", join(shape, ", ", field), "]");
}

void require_of_shapes(Builder& builder, const Sym& condition, std::string_view text, const Shape& a, const Shape& b) {
  if (condition.constant() == 1) return;
  std::vector<Sym> values;
  std::string message(text);
  const std::size_t second = fill_field(message, 0, describe(a, values));
  fill_field(message, second, describe(b, values));
  require(builder, condition, ErrorKind::Shape, message, values);
}

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b) {
  Shape result(std::max(a.size(), b.size()), 1);
  for (std::size_t back = 1; back <= result.size(); ++back) {
    const Sym left = back <= a.size() ? a[a.size() - back] : 1;
    const Sym right = back <= b.size() ? b[b.size() - back] : 1;
    if (left != right && left != 1 && right != 1) {
      require_equal_dims(builder, left, right,
                         "the shapes {} and {} do not broadcast: from the last dim back, sizes must be equal or 1", a,
                         b);
    }
    result[result.size() - back] = left == 1 || (right != 1 && right.constant()) ? right : left;
  }
  return result;
}

void check_broadcasts_to(Builder& builder, const Shape& shape, const Shape& target) {
  constexpr std::string_view kText =
      "the shape {} does not broadcast to {}: from the last dim back, each size must be the target's or 1";
  require_of_shapes(builder, shape.size() <= target.size() ? 1 : 0, kText, shape, target);
  for (std::size_t back = 1; back <= shape.size(); ++back) {
    const Sym& dim = shape[shape.size() - back];
    const Sym& wanted = target[target.size() - back];
    if (dim != wanted && dim != 1) require_equal_dims(builder, dim, wanted, kText, shape, target);
  }
}

Variable broadcast(Builder& builder, const Variable& input, const Shape& shape) {
  if (input.shape == shape) return input;
  const Shape source = extents(builder, input);
  const std::size_t added = shape.size() - source.size();
  Shape valid = shape;
  std::vector<Sym> index(source.size());
  for (std::size_t dim = 0; dim < source.size(); ++dim) {
    const std::size_t axis = dim + added;
    const bool stretched = input.shape[dim] == 1 && shape[axis] != 1;
    index[dim] = stretched ? 0 : Sym::axis(static_cast<int>(axis));
    valid[axis] = stretched ? shape[axis] * source[dim] : source[dim];
    if (!stretched && source[dim] == input.shape[dim]) valid[axis] = shape[axis];
  }
  return remap(builder, input, shape, std::move(index), std::move(valid));
}

}  // namespace tw::ops
