#include "builder/ops/reduction.h"

#include <algorithm>
#include <limits>

#include "builder/ops/operand.h"
#include "support/text.h"

namespace tw::ops {
namespace {

using enum OpCode;
constexpr std::int64_t kLastIndex = std::numeric_limits<std::int32_t>::max();

bool accumulates(Combiner combiner) { return combiner == Combiner::Sum || combiner == Combiner::Prod; }

/// Gives a tensor of rank 0 a dim to work along.
Variable with_a_dim(Builder& builder, const Variable& input) {
  return input.shape.empty() ? broadcast(builder, input, {1}) : input;
}

Variable as_numbers(Builder& builder, const Variable& input) {
  return input.dtype == DType::Bool ? coerce(builder, input, DType::U8) : input;
}

/// What a reduction works on. As in PyTorch, integers and Bool are added and multiplied in 64 bits.
Variable terms(Builder& builder, Combiner combiner, const Variable& input) {
  const bool widens = accumulates(combiner) && !is_float(input.dtype) && input.dtype != DType::U64;
  return widens ? coerce(builder, input, DType::I64) : as_numbers(builder, input);
}

Variable reduce_or_scan(Builder& builder, OpCode code, Combiner combiner, const Variable& input,
                        const std::vector<int>& axes) {
  Shape shape = input.shape;
  if (code == Reduce) {
    for (const int axis : axes) shape[axis] = 1;
  }
  const DType stored = is_float(input.dtype) ? compute_type(input.dtype) : input.dtype;
  return make(builder, {.code = code, .inputs = {input.tensor}, .attributes = Reduction{combiner, axes}}, stored,
              {input.dtype}, shape);
}

/// The axes have size 1 and are valid.
Variable drop_axes(Builder& builder, const Variable& input, const std::vector<int>& axes) {
  const Shape source = std::ssize(axes) == rank_of(input) ? Shape{} : extents(builder, input);
  Shape shape;
  Shape valid;
  std::vector<Sym> index(input.shape.size());
  for (int dim = 0; dim < rank_of(input); ++dim) {
    if (std::ranges::count(axes, dim) > 0) continue;
    index[dim] = Sym::axis(static_cast<int>(shape.size()));
    shape.push_back(input.shape[dim]);
    valid.push_back(source[dim]);
  }
  return remap(builder, input, shape, index, valid);
}

void check_positions_fit(Builder& builder, const Sym& dim) {
  require(builder, le(dim, kLastIndex), ErrorKind::Unsupported,
          "positions are DT_INT32, so they cannot count the {} elements of this dim; split it with reshape", {dim});
}

}  // namespace

Value reduce(Builder& builder, Combiner combiner, Value input, const std::vector<std::int64_t>& dims, bool keepdim) {
  const Variable source = read(builder, input);
  const Variable values = with_a_dim(builder, source);
  std::vector<int> axes;
  for (const std::int64_t dim : dims) axes.push_back(normalize_dim(builder, dim, rank_of(values)));
  std::ranges::sort(axes);
  if (const auto twice = std::ranges::adjacent_find(axes); twice != axes.end()) {
    builder.fail(ErrorKind::Value, cat("dim ", *twice, " appears twice in [", join(dims), "]"));
  }
  if (axes.empty()) builder.fail(ErrorKind::Value, "the list of dims is empty; leave it out to reduce every dim");
  Variable result = reduce_or_scan(builder, Reduce, combiner, terms(builder, combiner, values), axes);
  if (source.dtype == DType::Bool && !accumulates(combiner)) result = emit_cast(builder, result, DType::Bool);
  return builder.add(keepdim && !source.shape.empty() ? result : drop_axes(builder, result, axes));
}

Value arg_reduce(Builder& builder, Combiner combiner, Value input, std::int64_t dim, bool keepdim) {
  const Variable source = read(builder, input);
  const Variable values = as_numbers(builder, with_a_dim(builder, source));
  const int axis = normalize_dim(builder, dim, rank_of(values));
  check_positions_fit(builder, values.shape[axis]);
  const Variable best = broadcast(builder, reduce_or_scan(builder, Reduce, combiner, values, {axis}), values.shape);
  Variable is_best = compute(builder, Eq, DType::Bool, {values, best});
  if (is_float(values.dtype)) {
    is_best = compute(builder, Or, DType::Bool, {is_best, compute(builder, Ne, DType::Bool, {values, values})});
  }
  const Variable positions = index_value(builder, DType::I32, values.shape, Sym::axis(axis));
  const Variable candidates =
      choose(builder, is_best, positions, constant(builder, DType::I32, values.shape, kLastIndex));
  const Variable first = reduce_or_scan(builder, Reduce, Combiner::Min, candidates, {axis});
  const Variable found = compute_with(builder, Ne, first, kLastIndex);
  const Variable result = choose(builder, found, first, constant(builder, DType::I32, first.shape, 0));
  return builder.add(keepdim && !source.shape.empty() ? result : drop_axes(builder, result, {axis}));
}

Value scan(Builder& builder, Combiner combiner, Value input, std::int64_t dim) {
  const Variable source = read(builder, input);
  const Variable values = with_a_dim(builder, source);
  const int axis = normalize_dim(builder, dim, rank_of(values));
  Variable result = reduce_or_scan(builder, Scan, combiner, terms(builder, combiner, values), {axis});
  if (source.dtype == DType::Bool && !accumulates(combiner)) result = emit_cast(builder, result, DType::Bool);
  return builder.add(source.shape.empty() ? drop_axes(builder, result, {axis}) : result);
}

std::pair<Value, Value> sort(Builder& builder, Value input, std::int64_t dim, bool descending,
                             const std::optional<Sym>& count) {
  const Variable source = read(builder, input);
  const Variable values = with_a_dim(builder, source);
  const int axis = normalize_dim(builder, dim, rank_of(values));
  check_positions_fit(builder, values.shape[axis]);
  Shape shape = values.shape;
  if (count) {
    const Sym wanted = builder.resolve(*count);
    require(builder, logical_and(le(source.shape.empty() ? 1 : 0, wanted), le(wanted, shape[axis])), ErrorKind::Value,
            "k is {}, but must be from 0 to the {} elements of the dim", {wanted, shape[axis]});
    shape[axis] = max(wanted, 0);
  }
  const Variable keys = as_numbers(builder, values);
  Variable positions = make(builder, {.code = Sort, .inputs = {keys.tensor}, .attributes = Along{axis, descending}},
                            DType::I32, {DType::I32}, shape);
  Access access{.index = identity_index(shape.size()), .indirect_dims = {axis}};
  access.index[axis] = 0;
  Variable sorted =
      make(builder, {.code = Gather, .inputs = {values.tensor, positions.tensor}, .attributes = std::move(access)},
           stored_dtype(builder, values), type_of(values), shape);
  if (source.shape.empty()) {
    sorted = drop_axes(builder, sorted, {axis});
    positions = drop_axes(builder, positions, {axis});
  }
  const Value first = builder.add(sorted);
  return {first, builder.add(positions)};
}

}  // namespace tw::ops
