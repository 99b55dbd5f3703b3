#include "builder/ops/layout.h"

#include <algorithm>

#include "builder/ops/creation.h"
#include "builder/ops/gradients.h"
#include "support/text.h"

namespace tw::ops {
namespace {

void place(Builder& builder, const Variable& target, const Variable& operand, const std::vector<Sym>& offsets) {
  std::vector<Sym> index = identity_index(offsets.size());
  for (std::size_t dim = 0; dim < offsets.size(); ++dim) index[dim] = index[dim] + offsets[dim];
  builder.emit({.code = OpCode::Store,
                .inputs = {tracked(builder, operand).tensor},
                .target = target.tensor,
                .attributes = Access{.index = index}});
}

/// `value` at a shape, in the IR dtype of the tensor that it goes beside.
Variable filler(Builder& builder, const Input& value, const Variable& beside, const Shape& shape) {
  if (is_float(value.variable.dtype) && !is_float(beside.dtype)) {
    builder.fail(ErrorKind::Value, cat("a ", name_of(type_of(beside)), " tensor cannot be filled with a float"));
  }
  Variable result = uniform_tensor(builder, value, type_of(beside), shape);
  const DType stored = stored_dtype(builder, beside);
  if (stored_dtype(builder, result) != stored || result.tensor == value.variable.tensor) {
    result = make(builder, {.code = OpCode::Copy, .inputs = {result.tensor}}, stored, type_of(beside), shape);
  }
  return result;
}

struct Margins {
  Shape before, after;
  Shape shape, valid;  ///< Of the result.
  Shape source;        ///< The input's valid extents.
};

Margins margins_of(Builder& builder, const Variable& input, const Shape& amounts) {
  const std::size_t rank = input.shape.size();
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * rank) {
    builder.fail(ErrorKind::Value, cat("pad takes two amounts for each of up to ", rank,
                                       " dims, from the last dim back, ", "but got ", amounts.size()));
  }
  Margins margins{.before = Shape(rank), .after = Shape(rank), .source = extents(builder, input)};
  for (std::size_t at = 0; at < amounts.size(); ++at) {
    const Sym amount = builder.resolve(amounts[at]);
    require(builder, le(0, amount), ErrorKind::Value, "pad cannot add {} elements; slice to remove some", {amount});
    (at % 2 == 0 ? margins.before : margins.after)[rank - 1 - at / 2] = max(amount, 0);
  }
  for (std::size_t dim = 0; dim < rank; ++dim) {
    margins.shape.push_back(input.shape[dim] + margins.before[dim] + margins.after[dim]);
    margins.valid.push_back(margins.source[dim] + margins.before[dim] + margins.after[dim]);
  }
  margins.shape = checked_shape(builder, margins.shape);
  return margins;
}

Variable pad_with(Builder& builder, const Variable& input, const Margins& margins, const Input& fill) {
  const Variable result = declare(builder, type_of(input), stored_dtype(builder, input), margins.shape, false);
  const auto border = [&](std::size_t dim, const Sym& start, const Sym& width) {
    if (width == 0) return;
    Shape shape = margins.shape;
    shape[dim] = width;
    std::vector<Sym> offsets(shape.size());
    offsets[dim] = start;
    place(builder, result, filler(builder, fill, input, shape), offsets);
  };
  for (std::size_t dim = 0; dim < margins.shape.size(); ++dim) {
    border(dim, 0, margins.before[dim]);
    border(dim, margins.before[dim] + margins.source[dim], margins.after[dim]);
  }
  place(builder, result, input, margins.before);
  return margins.valid == margins.shape ? result : crop(builder, result, margins.shape, margins.valid);
}

Variable pad_from_itself(Builder& builder, const Variable& input, Margins margins, Padding padding) {
  std::vector<Sym> index = identity_index(input.shape.size());
  for (std::size_t dim = 0; dim < index.size(); ++dim) {
    const Sym widest = max(margins.before[dim], margins.after[dim]);
    if (widest == 0) continue;
    const Sym& count = margins.source[dim];
    const Sym at = index[dim] - margins.before[dim];
    if (padding == Padding::Reflect) {
      require(builder, logical_or(lt(widest, count), eq(count, 0)), ErrorKind::Value,
              "cannot reflect {} elements from a dim that has {}; the amount must be smaller", {widest, count});
      index[dim] = min(max(at, -at), 2 * (count - 1) - at);
    } else {
      index[dim] = padding == Padding::Circular ? floor_mod(at, count) : clamp(at, 0, count - 1);
    }
    margins.valid[dim] = margins.valid[dim] * lt(0, count);
  }
  return remap(builder, input, margins.shape, index, margins.valid);
}

Type concat_type(const Builder& builder, const std::vector<Input>& parts) {
  const Type first = type_of(parts.front().variable);
  const bool alike = std::ranges::all_of(parts, [&](const Input& part) { return type_of(part.variable) == first; });
  return alike ? first : Type{result_type(builder, parts)};
}

}  // namespace

Variable permuted(Builder& builder, const Variable& input, const std::vector<int>& order) {
  const Shape source = extents(builder, input);
  Shape shape;
  Shape valid;
  std::vector<Sym> index(order.size());
  for (const int dim : order) {
    index[dim] = Sym::axis(static_cast<int>(shape.size()));
    shape.push_back(input.shape[dim]);
    valid.push_back(source[dim]);
  }
  return remap(builder, input, shape, index, valid);
}

Variable insert_dim(Builder& builder, const Variable& input, int dim) {
  Shape shape = input.shape;
  Shape valid = extents(builder, input);
  shape.insert(shape.begin() + dim, 1);
  valid.insert(valid.begin() + dim, 1);
  std::vector<Sym> index = identity_index(shape.size());
  index.erase(index.begin() + dim);
  return remap(builder, input, shape, index, valid);
}

Variable remove_dim(Builder& builder, const Variable& input, int dim) {
  Shape shape = input.shape;
  Shape valid = extents(builder, input);
  shape.erase(shape.begin() + dim);
  valid.erase(valid.begin() + dim);
  std::vector<Sym> index = identity_index(shape.size());
  index.insert(index.begin() + dim, 0);
  return remap(builder, input, shape, index, valid);
}

Variable filled(Builder& builder, const Variable& input, const Input& fill) {
  Variable result = filler(builder, fill, input, input.shape);
  if (builder.is_parameter(input.tensor)) return input;
  place(builder, result, input, std::vector<Sym>(input.shape.size()));
  return result;
}

Value permute(Builder& builder, Value input, const std::vector<std::int64_t>& order) {
  const Variable source = read(builder, input);
  std::vector<int> dims;
  for (const std::int64_t dim : order) dims.push_back(normalize_dim(builder, dim, rank_of(source)));
  std::vector<int> sorted = dims;
  std::ranges::sort(sorted);
  if (std::ssize(dims) != rank_of(source) || std::ranges::adjacent_find(sorted) != sorted.end()) {
    builder.fail(ErrorKind::Value, cat("[", join(order), "] must name each of the ", rank_of(source), " dims once"));
  }
  return add_view(builder, permuted(builder, source, dims));
}

Value expand(Builder& builder, Value input, const Shape& shape, const std::optional<Shape>& valid) {
  const Variable source = read(builder, input);
  Shape dims = shape;
  for (std::size_t back = 1; back <= std::min(dims.size(), source.shape.size()); ++back) {
    if (dims[dims.size() - back] == -1) dims[dims.size() - back] = source.shape[source.shape.size() - back];
  }
  dims = checked_shape(builder, dims);
  check_broadcasts_to(builder, source.shape, dims);
  Variable result = broadcast(builder, source, dims);
  if (valid) {
    Shape stated = stated_extents(builder, *valid, dims);
    const Shape available = extents(builder, result);
    for (std::size_t dim = 0; dim < dims.size(); ++dim) stated[dim] = min(stated[dim], available[dim]);
    result = crop(builder, result, dims, stated);
  }
  return publish(builder, result, source);
}

Value flip(Builder& builder, Value input, const std::vector<std::int64_t>& dims) {
  const Variable source = read(builder, input);
  const Shape valid = extents(builder, source);
  std::vector<Sym> index = identity_index(valid.size());
  for (const std::int64_t each : dims) {
    const int dim = normalize_dim(builder, each, rank_of(source));
    index[dim] = valid[dim] - 1 - index[dim];
  }
  return builder.add(remap(builder, source, source.shape, index, valid));
}

Value concat(Builder& builder, std::span<const Value> inputs, std::int64_t dim) {
  if (inputs.empty()) builder.fail(ErrorKind::Value, "concat needs at least one tensor");
  std::vector<Input> parts;
  for (const Value input : inputs) parts.push_back(read_input(builder, input));
  const Shape first = parts.front().variable.shape;
  const int axis = normalize_dim(builder, dim, static_cast<int>(first.size()));
  const Type type = concat_type(builder, parts);
  const std::string text = cat("concat along dim ", dim, " needs the other dims to agree, but got {} and {}");

  Shape shape = first;
  shape[axis] = 0;
  DType stored = type.dtype;
  std::vector<Variable> operands;
  for (const Input& part : parts) {
    const Shape& dims = part.variable.shape;
    require_of_shapes(builder, dims.size() == first.size() ? 1 : 0, text, first, dims);
    for (int other = 0; other < std::ssize(dims); ++other) {
      if (other != axis) require_of_shapes(builder, eq(dims[other], first[other]), text, first, dims);
    }
    shape[axis] = builder.resolve(shape[axis] + dims[axis]);
    operands.push_back(coerce(builder, part.variable, type.dtype));
    if (stored_dtype(builder, operands.back()) != type.dtype) stored = compute_type(type.dtype);
  }

  const Variable result = declare(builder, type, stored, shape, false);
  Shape valid = shape;
  std::vector<Sym> offsets(shape.size());
  for (const Variable& operand : operands) {
    const Shape source = extents(builder, operand);
    place(builder, result, operand, offsets);
    offsets[axis] = builder.resolve(offsets[axis] + source[axis]);
    for (int other = 0; other < std::ssize(shape); ++other) {
      if (source[other] != operand.shape[other]) valid[other] = builder.resolve(min(valid[other], source[other]));
    }
    valid[axis] = offsets[axis];
  }
  return builder.add(valid == shape ? result : crop(builder, result, shape, valid));
}

Value pad(Builder& builder, Value input, const Shape& amounts, Padding padding, const Operand& fill) {
  const Variable source = read(builder, input);
  const Margins margins = margins_of(builder, source, amounts);
  if (padding != Padding::Constant) return builder.add(pad_from_itself(builder, source, margins, padding));
  if (margins.shape == source.shape) return publish(builder, source, source);
  return builder.add(pad_with(builder, source, margins, read_input(builder, fill)));
}

Value fillpad(Builder& builder, Value input, const Operand& fill) {
  const Variable source = read(builder, input);
  return publish(builder, filled(builder, source, read_input(builder, fill)), source);
}

Value unfold(Builder& builder, Value input, const Shape& window, const Shape& strides, const Shape& dilations) {
  const Variable source = read(builder, input);
  if (window.size() > source.shape.size()) internal_error("a window has more dims than its tensor");
  check_rank(builder, source.shape.size() + window.size());
  Shape shape = source.shape;
  Shape valid = extents(builder, source);
  std::vector<Sym> index = identity_index(shape.size());
  std::size_t dim = shape.size() - window.size();
  for (std::size_t at = 0; at < window.size(); ++at) {
    const Shape given = resolve_all(builder, {window[at], strides.at(at), dilations.at(at)});
    require(builder, lt(0, min(given[0], min(given[1], given[2]))), ErrorKind::Value,
            "a window's size, stride and dilation must be positive, but they are {}, {} and {}", given);
    const Sym span = (given[0] - 1) * given[2] + 1;
    require(builder, le(span, shape[dim]), ErrorKind::Shape, "a window that spans {} elements does not fit in {}",
            {span, shape[dim]});
    for (Shape* sizes : {&shape, &valid}) {
      (*sizes)[dim] = max(floor_div((*sizes)[dim] - span, given[1]) + 1, 0);
      sizes->push_back(max(given[0], 0));
    }
    index[dim] = index[dim] * given[1] + Sym::axis(static_cast<int>(shape.size()) - 1) * given[2];
    ++dim;
  }
  return builder.add(remap(builder, source, shape, index, valid));
}

}  // namespace tw::ops
