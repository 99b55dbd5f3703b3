#include "builder/ops/window.h"

#include <algorithm>

#include "builder/ops/alias.h"
#include "builder/ops/creation.h"
#include "builder/ops/gradients.h"
#include "builder/ops/layout.h"
#include "support/text.h"

namespace tw::ops {
namespace {

using Kind = Subscript::Kind;

/// What a subscript selects along one dim.
struct Span {
  Kind kind = Kind::Slice;
  int dim = -1;  ///< Of the tensor, unless this is a new one.
  Sym start = 0;
  Sym size = 1;
  Sym step = 1;
  bool bounded = false;  ///< The user wrote its stop.
};

bool is_reversed(const Span& span) { return provably_le(span.step, -1); }

Sym from_either_end(const Sym& position, const Sym& size) {
  return provably_le(position, -1) ? position + size : position;
}

Sym checked_position(Builder& builder, const Sym& given, const Shape& shape, int dim) {
  const Sym index = builder.resolve(given);
  const Sym position = from_either_end(index, shape[dim]);
  require(builder, logical_and(le(0, position), lt(position, shape[dim])), ErrorKind::Index,
          cat("index {} is out of range for dim ", dim, ", whose size is {}"), {index, shape[dim]});
  return position;
}

Span slice_span(Builder& builder, const Subscript& item, const Sym& size, int dim) {
  const Sym step = builder.resolve(item.step);
  const auto bound = [&](const std::optional<Sym>& given, const Sym& otherwise, const Sym& least) {
    if (!given) return otherwise;
    const Sym value = builder.resolve(*given);
    return provably_le(value, -1) ? max(value + size, least) : value;
  };
  if (provably_le(step, -1)) {
    const Sym start = min(bound(item.start, size - 1, -1), size - 1);
    const Sym stop = max(bound(item.stop, -1, -1), -1);
    return {Kind::Slice, dim, start, ceil_div(max(start - stop, 0), -step), step, true};
  }
  require(builder, lt(0, step), ErrorKind::Value,
          "a slice has the step {}; a step cannot be 0, and a negative one must be a constant", {step});
  const Sym start = bound(item.start, 0, 0);
  const Sym stop = bound(item.stop, size, 0);
  // Python would count it from the end, so it must not pass for an empty slice.
  if (!(stop - start).constant()) {
    builder.check(le(0, stop), ErrorKind::Index, "a slice stops at {}; only constants count from the end", {stop});
  }
  return {Kind::Slice, dim, start, ceil_div(max(stop - start, 0), max(step, 1)), max(step, 1), item.stop.has_value()};
}

std::vector<Span> spans_of(Builder& builder, std::span<const Subscript> items, const Shape& shape) {
  const auto count = [&](Kind kind) { return std::ranges::count(items, kind, &Subscript::kind); };
  const auto named = count(Kind::Position) + count(Kind::Slice);
  if (count(Kind::Rest) > 1) builder.fail(ErrorKind::Index, "a subscript can have only one `...`");
  if (named > std::ssize(shape)) {
    builder.fail(ErrorKind::Index, cat(named, " indices are too many for a tensor of shape ", to_string(shape)));
  }
  check_rank(builder, shape.size() + count(Kind::NewDim) - count(Kind::Position));
  std::vector<Span> spans;
  int dim = 0;
  const auto whole_dims = [&](std::ptrdiff_t end) {
    for (; dim < end; ++dim) spans.push_back({.dim = dim, .size = shape[dim]});
  };
  for (const Subscript& item : items) {
    if (item.kind == Kind::Rest) {
      whole_dims(dim + std::ssize(shape) - named);
    } else if (item.kind == Kind::NewDim) {
      spans.push_back({.kind = Kind::NewDim});
    } else if (item.kind == Kind::Position) {
      spans.push_back({Kind::Position, dim, checked_position(builder, item.start.value_or(0), shape, dim)});
      ++dim;
    } else {
      spans.push_back(slice_span(builder, item, shape[dim], dim));
      ++dim;
    }
  }
  whole_dims(std::ssize(shape));
  return spans;
}

std::vector<Span> spans_at(Builder& builder, const std::vector<Sym>& offsets, const Shape& sizes, const Shape& shape) {
  if (offsets.size() != shape.size() || sizes.size() != shape.size()) {
    builder.fail(ErrorKind::Shape,
                 cat("a window of shape ", to_string(sizes), " at the offsets ", to_string(offsets),
                     " does not suit a tensor of shape ", to_string(shape), "; each needs ", shape.size(), " entries"));
  }
  std::vector<Span> spans;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    spans.push_back({.dim = dim, .start = builder.resolve(offsets[dim]), .size = sizes[dim]});
  }
  return spans;
}

Sym any_is_zero(const Shape& sizes) {
  Sym empty = 0;
  for (const Sym& size : sizes) empty = logical_or(empty, le(size, 0));
  return empty;
}

/// An offset may be anything if nothing is read or written there, which is when one of `wanted` is zero.
void check_offsets(Builder& builder, const std::vector<Span>& spans, const Shape& shape, const Shape& wanted) {
  for (const Span& span : spans) {
    if (span.kind != Kind::Slice || is_reversed(span)) continue;
    if (!provably_le(0, span.start)) {
      builder.check(logical_or(le(0, span.start), any_is_zero(wanted)), ErrorKind::Index,
                    cat("the offset {} in dim ", span.dim, " is negative"), {span.start});
    }
    if (builder.from_data(span.start)) {
      builder.check(
          logical_or(lt(span.start, shape[span.dim]), any_is_zero(wanted)), ErrorKind::Index,
          cat("the offset {}, which was read from a tensor, is past the end of dim ", span.dim, ", whose size is {}"),
          {span.start, shape[span.dim]});
    }
  }
}

/// How many of the first `wanted` elements of a span lie before `end`.
Sym reach(const Span& span, const Sym& wanted, const Sym& end) {
  return is_reversed(span) ? wanted : min(wanted, max(ceil_div(end - span.start, span.step), 0));
}

/// The position in the tensor of each element of the window.
std::vector<Sym> index_of(const std::vector<Span>& spans, std::size_t rank) {
  std::vector<Sym> index(rank);
  int axis = 0;
  for (const Span& span : spans) {
    if (span.kind == Kind::Position) index[span.dim] = span.start;
    if (span.kind == Kind::Slice) index[span.dim] = span.start + span.step * Sym::axis(axis);
    if (span.kind != Kind::Position) ++axis;
  }
  return index;
}

/// The spans that are dims of the window.
std::vector<Span> axes_of(std::vector<Span> spans) {
  std::erase_if(spans, [](const Span& span) { return span.kind == Kind::Position; });
  return spans;
}

Shape sizes_of(const std::vector<Span>& spans) {
  Shape sizes;
  for (const Span& span : axes_of(spans)) sizes.push_back(span.size);
  return sizes;
}

void check_is_valid(Builder& builder, const Sym& position, const Sym& valid, const Sym& size, int dim) {
  builder.check(lt(min(position, size - 1), valid), ErrorKind::Index,
                cat("index {} is outside the valid part of dim ", dim, ", which has {} elements"), {position, valid});
}

Variable read_window(Builder& builder, const Variable& input, const std::vector<Span>& spans, Shape valid) {
  check_offsets(builder, spans, input.shape, valid);
  const Shape source = extents(builder, input);
  Sym present = 1;
  std::size_t axis = 0;
  for (const Span& span : spans) {
    if (span.kind == Kind::Position && source[span.dim] != input.shape[span.dim]) {
      if (valid.empty()) check_is_valid(builder, span.start, source[span.dim], input.shape[span.dim], span.dim);
      // The index is known to be inside the dim. Saying so lets this fold when the whole dim is valid.
      present = present * lt(min(span.start, input.shape[span.dim] - 1), source[span.dim]);
    }
    if (span.kind == Kind::Slice) {
      if (is_reversed(span)) {
        builder.check(logical_or(lt(span.start, source[span.dim]), le(span.size, 0)), ErrorKind::Index,
                      "a reversed slice starts at {}, outside the {} valid elements; pypto.flip reverses just those",
                      {span.start, source[span.dim]});
      }
      const bool inside = source[span.dim] == input.shape[span.dim] && span.start == 0 && span.step == 1 &&
                          provably_le(valid[axis], source[span.dim]);
      if (!inside) valid[axis] = reach(span, valid[axis], source[span.dim]);
    }
    if (span.kind != Kind::Position) ++axis;
  }
  if (!valid.empty()) valid.front() = valid.front() * present;
  return remap(builder, input, sizes_of(spans), index_of(spans, input.shape.size()), valid);
}

/// The value has one dim for each axis of the spans, whose own sizes no longer matter.
void write_window(Builder& builder, const Variable& target, const std::vector<Span>& spans, Variable value,
                  Combiner combiner) {
  const std::vector<Span> axes = axes_of(spans);
  const auto may_overhang = [&](std::size_t axis) {
    const Span& span = axes[axis];
    return span.kind == Kind::Slice && reach(span, value.shape[axis], target.shape[span.dim]) != value.shape[axis];
  };
  Shape valid = extents(builder, value);
  check_offsets(builder, spans, target.shape, valid);
  bool clipped = false;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (!may_overhang(axis)) continue;
    valid[axis] = reach(axes[axis], valid[axis], target.shape[axes[axis].dim]);
    clipped = true;
  }
  if (clipped) value = crop(builder, value, value.shape, valid);
  write(builder, target, value, {.index = index_of(spans, target.shape.size()), .combiner = combiner});
}

/// Removes the dims of size 1 that `wanted` picks, while the rank is above `rank`.
Variable without_unit_dims(Builder& builder, const Variable& value, std::size_t rank, const std::vector<bool>& wanted) {
  std::vector<Span> spans;
  std::size_t left = value.shape.size();
  for (int dim = 0; dim < rank_of(value); ++dim) {
    const bool drop = left > rank && wanted[dim] && value.shape[dim] == 1;
    spans.push_back({.kind = drop ? Kind::Position : Kind::Slice, .dim = dim, .size = value.shape[dim]});
    left -= drop ? 1 : 0;
  }
  return left == value.shape.size() ? value : read_window(builder, value, spans, sizes_of(spans));
}

Variable without_leading_unit_dims(Builder& builder, const Variable& value, std::size_t rank) {
  std::vector<bool> leading(value.shape.size());
  for (std::size_t dim = 0; dim + rank < leading.size(); ++dim) leading[dim] = true;
  return without_unit_dims(builder, value, rank, leading);
}

void check_stop(Builder& builder, const Variable& value, const Span& span, int axis, const Sym& edge) {
  const Sym& size = value.shape[axis];
  if (size == span.size) return;
  builder.assume_no_broadcast(size, span.size);
  const Sym valid = extents(builder, value)[axis];
  builder.check(logical_or(eq(size, span.size), eq(reach(span, valid, edge), reach(span, span.size, edge))),
                ErrorKind::Shape,
                cat("the slice has {} elements in dim ", span.dim,
                    ", but the value has {}; leave the stop out to store the value whatever its size"),
                {span.size, size});
}

/// The value with one dim for each axis of the window. What it lacks, or has with size 1 before a stop, is stretched.
Variable fit_to_window(Builder& builder, Variable value, const std::vector<Span>& spans, const Shape& target) {
  const std::vector<Span> axes = axes_of(spans);
  const Shape given = value.shape;
  if (value.shape.size() == spans.size()) {
    std::vector<bool> indexed;
    for (const Span& span : spans) indexed.push_back(span.kind == Kind::Position);
    value = without_unit_dims(builder, value, axes.size(), indexed);
  }
  value = without_leading_unit_dims(builder, value, axes.size());
  Shape shape = sizes_of(spans);
  require_of_shapes(builder, value.shape.size() <= axes.size() ? 1 : 0,
                    "a value of shape {} has too many dims for a slice of shape {}", given, shape);
  const int added = static_cast<int>(axes.size()) - rank_of(value);
  for (int dim = 0; dim < rank_of(value); ++dim) {
    const Span& span = axes[dim + added];
    if (span.kind == Kind::NewDim) {
      require_of_shapes(builder, eq(value.shape[dim], 1), "a value of shape {} does not fit a slice of shape {}", given,
                        shape);
    } else if (!span.bounded || value.shape[dim] != 1) {
      if (is_reversed(span)) {
        require_of_shapes(builder, eq(value.shape[dim], span.size),
                          "a value of shape {} does not fit a reversed slice of shape {}", given, shape);
      } else if (span.bounded) {
        check_stop(builder, value, span, dim, target[span.dim]);
      }
      shape[dim + added] = value.shape[dim];
    }
  }
  return broadcast(builder, value, shape);
}

Variable whole_value(Builder& builder, const Input& input, const Variable& target) {
  if (!input.is_tensor()) return converted(builder, input, type_of(target), target.shape);
  const Variable value = without_leading_unit_dims(builder, input.variable, target.shape.size());
  check_broadcasts_to(builder, value.shape, target.shape);
  return broadcast(builder, value, target.shape);
}

}  // namespace

Value view(Builder& builder, Value input, const Shape& shape, const std::vector<Sym>& offsets,
           const std::optional<Shape>& valid) {
  const Variable source = read(builder, input);
  const Shape sizes = checked_shape(builder, shape);
  const std::vector<Span> spans = spans_at(builder, offsets, sizes, source.shape);
  return add_view(builder, read_window(builder, source, spans, valid ? stated_extents(builder, *valid, sizes) : sizes));
}

Value subscript(Builder& builder, Value input, std::span<const Subscript> items) {
  const Variable source = read(builder, input);
  const std::vector<Span> spans = spans_of(builder, items, source.shape);
  return add_view(builder, read_window(builder, source, spans, sizes_of(spans)));
}

Sym read_element(Builder& builder, Value input, const std::vector<Sym>& position) {
  const Variable source = read(builder, input);
  if (is_float(source.dtype) || position.size() != source.shape.size()) {
    builder.fail(ErrorKind::Type,
                 cat("only one element of an integer or DT_BOOL tensor can become a scalar, but this is ",
                     name_of(type_of(source)), " of shape ", to_string(source.shape)));
  }
  const Shape valid = extents(builder, source);
  std::vector<Sym> index;
  for (int dim = 0; dim < rank_of(source); ++dim) {
    index.push_back(checked_position(builder, position[dim], source.shape, dim));
    check_is_valid(builder, index.back(), valid[dim], source.shape[dim], dim);
  }
  // So that `x[starts[i] : starts[i] + 3]` is seen to have three elements.
  if (std::optional<Sym> known = builder.recently_read(source.tensor, index)) return *known;
  Sym element = source.dtype == DType::Bool ? Sym::symbol("element", 0, 1) : Sym::symbol("element");
  builder.emit({.code = OpCode::ReadScalar, .inputs = {source.tensor}, .attributes = Binding{{element}, index}});
  return element;
}

void assemble(Builder& builder, Value input, const std::vector<Sym>& offsets, Value target, Combiner combiner) {
  const Variable value = read(builder, input);
  const Variable destination = builder.resolve(target);
  if (combiner != Combiner::None) check_can_combine(builder, destination, value.dtype);
  write_window(builder, destination, spans_at(builder, offsets, value.shape, destination.shape), value, combiner);
}

void write_subscript(Builder& builder, Value target, std::span<const Subscript> items, const Operand& value) {
  const Input input = read_input(builder, value);
  const Variable destination = builder.resolve(target);
  const std::vector<Span> spans = spans_of(builder, items, destination.shape);
  const Variable fitted = input.is_tensor() ? fit_to_window(builder, input.variable, spans, destination.shape)
                                            : converted(builder, input, type_of(destination), sizes_of(spans));
  write_window(builder, destination, spans, fitted, Combiner::None);
}

void move(Builder& builder, Value target, const Operand& value) {
  const Input input = read_input(builder, value);
  const Variable destination = builder.resolve(target);
  const Variable whole = whole_value(builder, input, destination);
  if (destination.alias_of || builder.is_parameter(destination.tensor)) {
    write(builder, destination, whole, {.index = identity_index(destination.shape.size())});
    return;
  }
  const Variable ready = as_written(builder, ready_to_store(builder, whole, destination), destination,
                                    {.index = identity_index(destination.shape.size())});
  builder.emit({.code = OpCode::Assign, .inputs = {ready.tensor}, .target = destination.tensor});
}

void update(Builder& builder, Value target, Value result) {
  const Variable value = read(builder, result);
  const Variable destination = builder.resolve(target);
  check_can_hold(builder, destination, value.dtype);
  check_broadcasts_to(builder, value.shape, destination.shape);
  write(builder, destination, broadcast(builder, value, destination.shape),
        {.index = identity_index(destination.shape.size())});
}

}  // namespace tw::ops
