#include "builder/ops/indirect.h"

#include <limits>
#include <numeric>
#include <ranges>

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

/// The elements or slices of a tensor that some indices name.
struct Selection {
  std::vector<Variable> positions;  ///< In range, and of one shape.
  std::vector<int> dims;            ///< One for each of those.
  bool is_of_slices = false;        ///< Otherwise there is one dim, and the positions have the tensor's rank.

  [[nodiscard]] const Shape& shape() const { return positions.front().shape; }

  /// Of slices, where the positions' dims start in what is selected.
  [[nodiscard]] int first() const { return dims.back() - dims.front() + 1 == std::ssize(dims) ? dims.front() : 0; }

  /// The sizes of a tensor, with `inner` for those of the indexed dims.
  [[nodiscard]] Shape spliced(Shape sizes, const Shape& inner) const {
    for (const int dim : dims | std::views::reverse) sizes.erase(sizes.begin() + dim);
    sizes.insert(sizes.begin() + first(), inner.begin(), inner.end());
    return sizes;
  }

  /// Those sizes alone.
  [[nodiscard]] Shape indexed(const Shape& sizes) const {
    Shape found;
    for (const int dim : dims) found.push_back(sizes[dim]);
    return found;
  }

  /// The sizes of the index along which two positions may be equal.
  [[nodiscard]] Shape colliding_sizes() const { return is_of_slices ? shape() : indexed(shape()); }

  [[nodiscard]] Variable take(Builder& builder, const Variable& source) const {
    std::vector<TensorId> inputs = indices(builder, source.shape, extents(builder, source));
    const Shape selected = builder.program()[inputs.front()].shape;
    inputs.insert(inputs.begin(), source.tensor);
    return make(builder,
                {.code = Gather, .inputs = std::move(inputs), .attributes = access(rank_of(source), Combiner::None)},
                stored_dtype(builder, source), type_of(source), selected);
  }

  void put(Builder& builder, const Variable& target, const Variable& values, Combiner combiner = Combiner::None) const {
    write(builder, target, values, access(rank_of(target), combiner), indices(builder, target.shape, target.shape));
  }

 private:
  [[nodiscard]] Access access(int rank, Combiner combiner) const {
    Access found{.indirect_dims = dims, .combiner = combiner};
    const int count = is_of_slices ? static_cast<int>(shape().size()) : 1;
    for (int dim = 0, other = 0; dim < rank; ++dim) {
      found.index.push_back(found.is_indirect(dim) ? Sym(0) : Sym::axis(other < first() ? other : other + count));
      if (!found.is_indirect(dim)) ++other;
    }
    return found;
  }

  /// The positions, with the shape of what is selected from a tensor, and valid no further than it is.
  [[nodiscard]] std::vector<TensorId> indices(Builder& builder, const Shape& sizes, const Shape& valid) const {
    std::vector<TensorId> found;
    for (const Variable& index : positions) {
      Shape reached = extents(builder, index);
      std::vector<Sym> axes = identity_index(reached.size());
      for (int dim = 0; dim < std::ssize(reached); ++dim) {
        if (is_of_slices) axes[dim] = Sym::axis(first() + dim);
        if (!is_of_slices && dim != dims.front()) reached[dim] = min(reached[dim], valid[dim]);
      }
      const Variable spread = is_of_slices
                                  ? remap(builder, index, spliced(sizes, shape()), axes, spliced(valid, reached))
                                  : crop(builder, index, shape(), reached);
      found.push_back(spread.tensor);
    }
    return found;
  }
};

Selection select_slices(Builder& builder, const Shape& sizes, const std::vector<std::int64_t>& dims,
                        const std::vector<Value>& indices) {
  if (dims.empty() || dims.size() != indices.size()) internal_error("there is one index for each indexed dim");
  Selection selection{.is_of_slices = true};
  Shape common;
  for (std::size_t each = 0; each < dims.size(); ++each) {
    const int dim = selection.dims.emplace_back(normalize_dim(builder, dims[each], static_cast<int>(sizes.size())));
    selection.positions.push_back(checked_index(builder, read(builder, indices[each]), sizes[dim], dim_range(dim)));
    common = broadcast_shapes(builder, common, selection.positions.back().shape);
  }
  for (Variable& index : selection.positions) index = broadcast(builder, index, common);
  check_rank(builder, sizes.size() - dims.size() + common.size());
  return selection;
}

/// The same selection among one slot for each position, where equal positions share the slot of the last of them.
Selection shared_slots(Builder& builder, const Selection& selection, const Shape& sizes) {
  const Shape& shape = selection.shape();
  Sym own = selection.is_of_slices ? 0 : Sym::axis(selection.first());
  for (int dim = 0; selection.is_of_slices && dim < std::ssize(shape); ++dim) own = own * shape[dim] + Sym::axis(dim);
  Selection lookup = selection;
  if (selection.is_of_slices) std::iota(lookup.dims.begin(), lookup.dims.end(), 0);
  const DType dtype = selection.positions.front().dtype;
  if (const Sym count = product(selection.colliding_sizes()); dtype == DType::I32) {
    require(builder, le(count, std::numeric_limits<std::int32_t>::max()), ErrorKind::Unsupported,
            "a DT_INT32 index cannot count its own {} elements; cast it to DT_INT64", {count});
  }
  const Shape indexed = selection.indexed(sizes);
  const Variable table =
      declare(builder, {dtype}, dtype, selection.is_of_slices ? indexed : selection.spliced(shape, indexed), false);
  lookup.put(builder, table, index_value(builder, dtype, shape, own));
  return {{lookup.take(builder, table)}, {selection.first()}, selection.is_of_slices};
}

/// The selection, with the positions past the `valid` ones moved inside. What is stored for those is never seen.
Selection within(Builder& builder, Selection selection, const Shape& valid) {
  for (std::size_t each = 0; each < selection.dims.size(); ++each) {
    Variable& index = selection.positions[each];
    const Sym& extent = valid[selection.dims[each]];
    const Sym last =
        min(max(extent - 1, 0), index.dtype == DType::I32 ? std::numeric_limits<std::int32_t>::max() : extent);
    index = compute(builder, Min, index.dtype, {index, index_value(builder, index.dtype, index.shape, last)});
    Shape reached = extents(builder, index);
    reached.front() = reached.front() * lt(0, extent);
    index = crop(builder, index, index.shape, reached);
  }
  return selection;
}

/// A store rounds, so the sums and products of a narrow float are formed apart, in FP32, and stored once.
void put_or_combine(Builder& builder, Value target, const Selection& selection, const Variable& values,
                    Combiner combiner) {
  const Variable destination = builder.resolve(target);
  const Variable root = destination.alias_of ? builder.resolve(*destination.alias_of) : destination;
  const Sym count = product(selection.colliding_sizes());
  if (combiner == Combiner::None || !is_narrow_float(stored_dtype(builder, root)) || provably_le(count, 1)) {
    selection.put(builder, destination, values, combiner);
    return;
  }
  const Variable before = read(builder, target);
  if (provably_le(product(selection.indexed(destination.shape)), count)) {
    const Variable totals = compute(builder, Copy, DType::F32, {before});
    selection.put(builder, totals, values, combiner);
    write(builder, destination, totals, {.index = identity_index(destination.shape.size())});
    return;
  }
  // Only what is selected is touched, so a few rows of a large table cost little.
  const Selection slots = shared_slots(builder, selection, destination.shape);
  const Shape shape = selection.is_of_slices ? selection.spliced(destination.shape, {count}) : selection.shape();
  const Variable totals = declare(builder, {DType::F32}, DType::F32, shape, true);
  slots.put(builder, totals, within(builder, selection, extents(builder, before)).take(builder, before));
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
  return builder.add(Selection{{positions}, {axis}}.take(builder, source));
}

Value index_select(Builder& builder, Value input, const std::vector<std::int64_t>& dims,
                   const std::vector<Value>& indices) {
  const Variable source = read(builder, input);
  return builder.add(select_slices(builder, extents(builder, source), dims, indices).take(builder, source));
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
  put_or_combine(builder, target, {{positions}, {axis}}, values, combiner);
}

void index_put(Builder& builder, Value target, const std::vector<std::int64_t>& dims, const std::vector<Value>& indices,
               const Operand& source, Combiner combiner) {
  const Input input = read_input(builder, source);
  const Variable destination = builder.resolve(target);
  if (combiner != Combiner::None) check_can_combine(builder, destination, input.variable.dtype);
  const Selection selection = select_slices(builder, destination.shape, dims, indices);
  const Shape shape = selection.spliced(destination.shape, selection.shape());
  check_broadcasts_to(builder, input.variable.shape, shape);
  const Variable values = input.is_tensor() ? broadcast(builder, input.variable, shape)
                                            : converted(builder, input, type_of(destination), shape);
  put_or_combine(builder, target, selection, values, combiner);
}

}  // namespace tw::ops
