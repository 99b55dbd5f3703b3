#include "builder/ops/indirect.h"

#include <limits>

#include "builder/ops/alias.h"
#include "support/text.h"

namespace tw::ops {
namespace {

using enum OpCode;

/// The index as I32 or I64, once it is known to be in range.
Variable checked_index(Builder& builder, const Variable& given, const Sym& size, const std::string& what) {
  if (!is_integer(given.dtype)) {
    builder.fail(ErrorKind::Type, cat("an index must be an integer tensor, but this is ", name_of(type_of(given))));
  }
  const DType dtype = compute_type(given.dtype) == DType::I32 ? DType::I32 : DType::I64;
  Variable index = coerce(builder, given, dtype);
  const Sym last = dtype == DType::I32 ? min(size - 1, std::numeric_limits<std::int32_t>::max()) : size - 1;
  const Variable not_negative = compute(builder, Le, dtype, {constant(builder, dtype, index.shape, 0), index});
  const Variable inside = compute(builder, Le, dtype, {index, index_value(builder, dtype, index.shape, last)});
  const Variable holds = compute(builder, And, DType::Bool, {not_negative, inside});
  const int message = builder.add_message(ErrorKind::Index, cat("index {} is out of range for ", what), 2);
  builder.emit({.code = CheckEach,
                .inputs = {holds.tensor, index.tensor},
                .attributes = Assertion{.message = message, .values = {size}}});
  return index;
}

std::string dim_range(int dim) { return cat("dim ", dim, ", whose size is {}"); }

/// Checks that `index` has the rank of `other`, and is no larger except along `free_dim`.
void check_covers(Builder& builder, const Shape& index, const Shape& other, int free_dim, std::string_view name) {
  const std::string text = cat("an index of shape {} does not suit ", name, " of shape {}: it needs the same rank, ",
                               "and no larger a size in ", free_dim < 0 ? "any dim" : "the other dims");
  require_of_shapes(builder, index.size() == other.size() ? 1 : 0, text, index, other);
  for (int dim = 0; dim < std::ssize(index); ++dim) {
    if (dim != free_dim) require_of_shapes(builder, le(index[dim], other[dim]), text, index, other);
  }
}

/// The leading part of the input that has this shape.
Variable leading_part(Builder& builder, const Variable& input, const Shape& shape) {
  if (shape == input.shape) return input;
  Shape valid = extents(builder, input);
  for (std::size_t dim = 0; dim < shape.size(); ++dim) valid[dim] = min(valid[dim], shape[dim]);
  return crop(builder, input, shape, valid);
}

Shape spliced(Shape outer, int dim, const Shape& inner) {
  outer.insert(outer.erase(outer.begin() + dim), inner.begin(), inner.end());
  return outer;
}

/// The index, repeated along the dims of `shape` on either side of `dim`.
Variable spread(Builder& builder, const Variable& index, const Shape& shape, int dim) {
  check_rank(builder, shape.size() - 1 + index.shape.size());
  if (shape.size() == 1) return index;
  std::vector<Sym> position;
  for (int axis = 0; axis < rank_of(index); ++axis) position.push_back(Sym::axis(dim + axis));
  return remap(builder, index, spliced(shape, dim, index.shape), position,
               spliced(shape, dim, extents(builder, index)));
}

/// For each dim of a tensor, its axis once `dim` has become `count` dims; `at_dim` stands for `dim` itself.
std::vector<Sym> around(int rank, int dim, int count, const Sym& at_dim) {
  std::vector<Sym> position;
  for (int each = 0; each < rank; ++each) {
    position.push_back(each == dim ? at_dim : Sym::axis(each < dim ? each : each + count - 1));
  }
  return position;
}

Variable gathered(Builder& builder, const Variable& input, const Variable& index, int axis) {
  return make(builder, {.code = Gather, .inputs = {input.tensor, index.tensor}, .attributes = Along{axis}},
              stored_dtype(builder, input), type_of(input), index.shape);
}

/// `gather` and `index_select`, on positions that are known to be in range.
Variable elements_at(Builder& builder, const Variable& source, const Variable& positions, int axis) {
  Shape shape = positions.shape;
  shape[axis] = source.shape[axis];
  return gathered(builder, leading_part(builder, source, shape), positions, axis);
}

Variable slices_at(Builder& builder, Variable source, Variable positions, int axis) {
  const Shape valid = extents(builder, source);
  const bool single = positions.shape.empty();
  if (single) positions = broadcast(builder, positions, {1});
  const Variable everywhere = spread(builder, positions, source.shape, axis);
  const int count = rank_of(positions);
  const int last = axis + count - 1;
  if (count > 1) {
    Shape sizes = positions.shape;
    Shape reached = sizes;
    sizes.back() = source.shape[axis];
    reached.back() = valid[axis];
    source = remap(builder, source, spliced(source.shape, axis, sizes),
                   around(rank_of(source), axis, count, Sym::axis(last)), spliced(valid, axis, reached));
  }
  Variable result = gathered(builder, source, everywhere, last);
  if (!single) return result;
  return remap(builder, result, spliced(result.shape, axis, {}), around(rank_of(result), axis, 0, 0),
               spliced(valid, axis, {}));
}

/// The elements or slices of a tensor that an index names.
struct Selection {
  Variable positions;  ///< In range.
  int axis = 0;
  bool is_of_slices = false;

  [[nodiscard]] Variable take(Builder& builder, const Variable& source) const {
    return is_of_slices ? slices_at(builder, source, positions, axis) : elements_at(builder, source, positions, axis);
  }

  void put(Builder& builder, const Variable& target, const Variable& values, Combiner combiner = Combiner::None) const {
    const Variable index = is_of_slices ? spread(builder, positions, target.shape, axis) : positions;
    const int count = is_of_slices ? rank_of(positions) : 1;
    write(builder, target, values, {around(rank_of(target), axis, count, 0), axis, combiner}, &index);
  }

  /// The sizes of the index along which two positions may be equal.
  [[nodiscard]] Shape rivals() const { return is_of_slices ? positions.shape : Shape{positions.shape[axis]}; }
};

/// The same selection among one slot for each position, where equal positions share the slot of the last of them.
Selection shared_slots(Builder& builder, const Selection& selection, const Sym& size) {
  const Shape& shape = selection.positions.shape;
  Sym own = selection.is_of_slices ? 0 : Sym::axis(selection.axis);
  for (int dim = 0; selection.is_of_slices && dim < std::ssize(shape); ++dim) own = own * shape[dim] + Sym::axis(dim);
  Selection lookup = selection;
  if (selection.is_of_slices) lookup.axis = 0;
  const DType dtype = selection.positions.dtype;
  if (dtype == DType::I32) {
    require(builder, le(product(selection.rivals()), std::numeric_limits<std::int32_t>::max()), ErrorKind::Unsupported,
            "a DT_INT32 index cannot count its own {} elements; cast it to DT_INT64", {product(selection.rivals())});
  }
  const Shape table_shape = selection.is_of_slices ? Shape{size} : spliced(shape, selection.axis, {size});
  const Variable table = declare(builder, {dtype}, dtype, table_shape, false);
  lookup.put(builder, table, index_value(builder, dtype, shape, own));
  return {lookup.take(builder, table), selection.axis, selection.is_of_slices};
}

/// The selection, with the positions past the `valid` ones moved inside. What is stored for those is never seen.
Selection within(Builder& builder, Selection selection, const Sym& valid) {
  const Variable& given = selection.positions;
  const Sym last = min(max(valid - 1, 0), given.dtype == DType::I32 ? std::numeric_limits<std::int32_t>::max() : valid);
  const Variable inside =
      compute(builder, Min, given.dtype, {given, index_value(builder, given.dtype, given.shape, last)});
  Shape reached = extents(builder, inside);
  reached.front() = reached.front() * lt(0, valid);
  selection.positions = crop(builder, inside, inside.shape, reached);
  return selection;
}

/// A store rounds, so the sums and products of a narrow float are formed apart, in FP32, and stored once.
void put_or_combine(Builder& builder, Value target, const Selection& selection, const Variable& values,
                    Combiner combiner) {
  const Variable destination = builder.resolve(target);
  const Variable root = destination.alias_of ? builder.resolve(*destination.alias_of) : destination;
  const Sym count = product(selection.rivals());
  if (combiner == Combiner::None || !is_narrow_float(stored_dtype(builder, root)) || provably_le(count, 1)) {
    selection.put(builder, destination, values, combiner);
    return;
  }
  const int axis = selection.axis;
  const Variable before = read(builder, target);
  if (provably_le(destination.shape[axis], count)) {
    const Variable totals = compute(builder, Copy, DType::F32, {before});
    selection.put(builder, totals, values, combiner);
    write(builder, destination, totals, {.index = identity_index(destination.shape.size())});
    return;
  }
  // Only what is selected is touched, so a few rows of a large table cost little.
  const Selection slots = shared_slots(builder, selection, destination.shape[axis]);
  const Shape shape = selection.is_of_slices ? spliced(destination.shape, axis, {count}) : selection.positions.shape;
  const Variable totals = declare(builder, {DType::F32}, DType::F32, shape, true);
  slots.put(builder, totals, within(builder, selection, extents(builder, before)[axis]).take(builder, before));
  slots.put(builder, totals, values, combiner);
  selection.put(builder, destination, slots.take(builder, totals));
}

}  // namespace

void check_indices(Builder& builder, Value index, const Sym& size, const std::string& what) {
  checked_index(builder, read(builder, index), builder.resolve(size), what);
}

Value gather(Builder& builder, Value input, std::int64_t dim, Value index) {
  const Variable source = read(builder, input);
  const Variable given = read(builder, index);
  const int axis = normalize_dim(builder, dim, rank_of(source));
  check_covers(builder, given.shape, source.shape, axis, "an input");
  const Variable positions = checked_index(builder, given, extents(builder, source)[axis], dim_range(axis));
  return builder.add(elements_at(builder, source, positions, axis));
}

Value index_select(Builder& builder, Value input, std::int64_t dim, Value index) {
  const Variable source = read(builder, input);
  const int axis = normalize_dim(builder, dim, rank_of(source));
  const Variable positions =
      checked_index(builder, read(builder, index), extents(builder, source)[axis], dim_range(axis));
  return builder.add(slices_at(builder, source, positions, axis));
}

void scatter(Builder& builder, Value target, std::int64_t dim, Value index, const Operand& source, Combiner combiner) {
  const Variable given = read(builder, index);
  const Input input = read_input(builder, source);
  const Variable destination = builder.resolve(target);
  const int axis = normalize_dim(builder, dim, rank_of(destination));
  check_covers(builder, given.shape, destination.shape, axis, "a target");
  if (combiner != Combiner::None) check_can_combine(builder, destination, input.variable.dtype);
  Variable values;
  if (input.variable.shape.empty()) {
    values = broadcast(builder, converted(builder, input, type_of(destination), given.shape), given.shape);
  } else {
    check_covers(builder, given.shape, input.variable.shape, -1, "a source");
    values = leading_part(builder, input.variable, given.shape);
  }
  const Variable positions = checked_index(builder, given, destination.shape[axis], dim_range(axis));
  put_or_combine(builder, target, {positions, axis, false}, values, combiner);
}

void index_put(Builder& builder, Value target, std::int64_t dim, Value index, const Operand& source,
               Combiner combiner) {
  const Variable given = read(builder, index);
  const Input input = read_input(builder, source);
  const Variable destination = builder.resolve(target);
  const int axis = normalize_dim(builder, dim, rank_of(destination));
  if (combiner != Combiner::None) check_can_combine(builder, destination, input.variable.dtype);
  const Variable positions = checked_index(builder, given, destination.shape[axis], dim_range(axis));
  const Shape shape = spliced(destination.shape, axis, positions.shape);
  check_rank(builder, shape.size());
  check_broadcasts_to(builder, input.variable.shape, shape);
  const Variable values = input.is_tensor() ? broadcast(builder, input.variable, shape)
                                            : converted(builder, input, type_of(destination), shape);
  put_or_combine(builder, target, {positions, axis, true}, values, combiner);
}

}  // namespace tw::ops
