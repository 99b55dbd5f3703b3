#include "builder/ops/alias.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "builder/control.h"
#include "builder/ops/cast.h"
#include "builder/ops/creation.h"
#include "builder/ops/gradients.h"
#include "builder/ops/operand.h"
#include "builder/ops/reshape.h"
#include "ir/indirect_index.h"
#include "support/text.h"

namespace tw::ops {
namespace {

using enum OpCode;

Shape doubled_last(Shape shape) {
  shape.back() = shape.back() * 2;
  return shape;
}

Variable unpacked(Builder& builder, const Variable& bytes, Nibble nibble) {
  const Shape shape = doubled_last(bytes.shape);
  std::vector<Sym> index = identity_index(shape.size());
  const Sym position = index.back();
  index.back() = floor_div(position, 2);
  const Variable pairs = remap(builder, bytes, shape, index, doubled_last(extents(builder, bytes)));
  const Variable parity = compute_with(builder, And, index_value(builder, DType::I32, shape, position), 1);
  const Variable shift = compute_with(builder, Shl, parity, 2);
  return decode_nibbles(builder, compute(builder, Shr, DType::I32, {coerce(builder, pairs, DType::I32), shift}),
                        nibble);
}

/// Every other element along `dim`, from `first` on.
Variable alternate(Builder& builder, const Variable& input, int dim, int first) {
  Shape shape = input.shape;
  Shape valid = extents(builder, input);
  shape[dim] = floor_div(shape[dim] + 1 - first, 2);
  valid[dim] = floor_div(valid[dim] + 1 - first, 2);
  std::vector<Sym> index = identity_index(shape.size());
  index[dim] = index[dim] * 2 + first;
  return remap(builder, input, shape, index, valid);
}

/// Writes each code into its half of a byte and keeps the other half. `index` counts halves, no two of one byte.
void write_halves(Builder& builder, const Variable& bytes, const Variable& codes, std::vector<Sym> index) {
  const Variable shift = index_value(builder, DType::I32, codes.shape, floor_mod(index.back(), 2) * 4);
  index.back() = floor_div(index.back(), 2);
  const Variable old = remap(builder, bytes, codes.shape, index, extents(builder, codes));
  const Variable mask = compute(builder, Shr, DType::I32, {constant(builder, DType::I32, codes.shape, 0xF0), shift});
  const Variable kept = compute(builder, And, DType::I32, {coerce(builder, old, DType::I32), mask});
  const Variable merged = compute(builder, Or, DType::I32, {kept, compute(builder, Shl, DType::I32, {codes, shift})});
  write(builder, bytes, merged, {.index = index});
}

/// For a store that the root cannot take directly: a copy of the whole alias takes it, and is then written back.
Variable written_copy(Builder& builder, const Variable& target, const Variable& value, const Access& access,
                      const std::vector<TensorId>& indices) {
  Variable whole = target;
  whole.alias_valid = target.shape;
  Variable copy = read_alias(builder, whole);
  write(builder, copy, value, access, indices);
  return copy;
}

void write_packed(Builder& builder, const Variable& target, const Variable& bytes, const Variable& value,
                  const Access& access, const std::vector<TensorId>& indices) {
  const Shape elements = doubled_last(bytes.shape);
  const bool rows_are_bytes = !target.shape.empty() && floor_mod(target.shape.back(), 2) == 0;
  if (!indices.empty() || !rows_are_bytes) {
    Variable plain = target;
    plain.shape = elements;
    const Variable copy = written_copy(builder, target, value, access, indices);
    write_packed(builder, plain, bytes, reshaped(builder, copy, elements, Gaps::Refused),
                 {.index = identity_index(elements.size())}, {});
    return;
  }
  const Variable codes = encode_nibbles(builder, convert(builder, value, type_of(target)));
  const std::vector<Sym> index = reshape_index(elements, target.shape, access.index);
  const unsigned along_row = access.index.back().axes();
  if (along_row == 0) {
    write_halves(builder, bytes, codes, index);
    return;
  }
  // Neighbours may share a byte, so every other element goes first.
  const int axis = std::countr_zero(along_row);
  for (const int first : {0, 1}) {
    std::vector<Sym> at = index;
    for (Sym& each : at) each = substitute(each, {{axis, Sym::axis(axis) * 2 + first}});
    write_halves(builder, bytes, alternate(builder, codes, axis, first), at);
  }
}

/// For an alias whose elements have the same row-major positions in its root.
void write_in_places(Builder& builder, const Variable& target, const Variable& root, const Variable& value,
                     Access access, const std::vector<TensorId>& indices) {
  std::map<SymbolId, TensorId> elements;
  for (std::size_t each = 0; each < indices.size(); ++each) {
    const int dim = access.indirect_dims[each];
    const Sym position = Sym::symbol("position", 0, target.shape[dim] - 1);
    access.index[dim] = access.index[dim] + position;
    elements[position.id()] = indices[each];
  }
  IndirectIndex in_root =
      expand_indirect_index(builder.program(), reshape_index(root.shape, target.shape, access.index), elements,
                            [&](Op op, DType dtype) { return builder.emit(std::move(op), dtype, value.shape); });
  in_root.access.combiner = access.combiner;
  // An index into a dim of size 1 moves nothing, but its valid extents still limit the store.
  Shape valid = indices.empty() ? Shape() : extents(builder, value);
  for (const TensorId index : indices) std::ranges::transform(valid, builder.valid_shape(index), valid.begin(), min);
  write(builder, root, indices.empty() ? value : crop(builder, value, value.shape, valid), std::move(in_root.access),
        std::move(in_root.inputs));
}

void write_alias(Builder& builder, const Variable& target, const Variable& value, Access access,
                 const std::vector<TensorId>& indices) {
  const Variable root = builder.resolve(*target.alias_of);
  if (root.nibble != target.nibble) {
    write_packed(builder, target, root, value, access, indices);
    return;
  }
  const Sym moves = target.alias_valid ? alias_moves_elements(builder, root, target.shape, *target.alias_valid) : 0;
  if (moves != 0) {
    open_branch(builder, moves);
    const Variable copy = read_alias(builder, target);
    write(builder, copy, value, access, indices);
    write(builder, root, packed(builder, copy, root.shape, extents(builder, root)),
          {.index = identity_index(root.shape.size())});
    open_else(builder);
  }
  write_in_places(builder, target, root, value, std::move(access), indices);
  if (moves != 0) close_construct(builder);
}

}  // namespace

Value alias(Builder& builder, Value input, const Shape& shape, const std::optional<Shape>& valid) {
  Variable result = builder.resolve(input);
  result.shape = reshaped_dims(builder, result.shape, shape);
  result.tensor = TensorId::None;
  result.alias_of = result.alias_of.value_or(input);
  result.alias_valid = valid ? std::optional(stated_extents(builder, *valid, result.shape)) : std::nullopt;
  return builder.add(result);
}

Value alias_nibbles(Builder& builder, Value bytes, Nibble nibble) {
  const Variable root = builder.resolve(bytes);
  if (root.alias_of || root.dtype != DType::U8) internal_error("four-bit elements lie in a plain U8 tensor");
  if (root.shape.empty()) builder.fail(ErrorKind::Shape, "a tensor of four-bit elements needs a rank of at least 1");
  return builder.add(
      {.dtype = nibble_type(nibble).dtype, .shape = doubled_last(root.shape), .alias_of = bytes, .nibble = nibble});
}

Value pack_nibbles(Builder& builder, Value input) {
  const Variable source = read(builder, input);
  const Sym count = source.shape.empty() ? 1 : source.shape.back();
  require(builder, eq(floor_mod(count, 2), 0), ErrorKind::Shape,
          cat(name_of(type_of(source)), " is packed two to a byte, so the last dim must be even, but it is {}"),
          {count});
  const Variable codes = encode_nibbles(builder, source);
  Variable low = alternate(builder, codes, rank_of(codes) - 1, 0);
  const Variable high = alternate(builder, codes, rank_of(codes) - 1, 1);
  low = crop(builder, low, high.shape, extents(builder, high));
  const Variable both = compute(builder, Or, DType::I32, {low, compute_with(builder, Shl, high, 4)});
  return builder.add(emit_cast(builder, both, DType::U8));
}

Variable read_alias(Builder& builder, const Variable& alias) {
  Variable root = builder.resolve(*alias.alias_of);
  if (root.nibble != alias.nibble) root = unpacked(builder, root, alias.nibble);
  const Shape shape = resolve_all(builder, alias.shape);
  return alias.alias_valid ? aliased(builder, root, shape, *alias.alias_valid)
                           : reshaped(builder, root, shape, Gaps::Zeros);
}

Variable ready_to_store(Builder& builder, const Variable& value, const Variable& target) {
  const DType stored = stored_dtype(builder, target);
  const bool store_rounds = stored == target.dtype && target.nibble == Nibble::None && is_float(stored) &&
                            stored != DType::HF8 && compute_type(stored_dtype(builder, value)) == compute_type(stored);
  return store_rounds ? value : convert(builder, value, type_of(target));
}

void write(Builder& builder, const Variable& target, Variable value, Access access, std::vector<TensorId> indices) {
  if (target.alias_of) {
    write_alias(builder, target, value, std::move(access), indices);
    return;
  }
  value =
      access.combiner == Combiner::None ? ready_to_store(builder, value, target) : coerce(builder, value, target.dtype);
  value = as_written(builder, value, target, access, indices);
  indices.insert(indices.begin(), value.tensor);
  builder.emit({.code = Store, .inputs = std::move(indices), .target = target.tensor, .attributes = std::move(access)});
}

void check_can_hold(const Builder& builder, const Variable& target, DType result) {
  if (category(result) > category(target.dtype)) {
    builder.fail(ErrorKind::Type, cat("a ", name_of({result}), " result cannot be written in place into a ",
                                      name_of(type_of(target)), " tensor; cast one of the operands"));
  }
}

void check_can_combine(const Builder& builder, const Variable& target, DType operand) {
  check_can_hold(builder, target, operand);
  if (target.dtype == DType::Bool || target.nibble != Nibble::None) {
    builder.fail(ErrorKind::Type, cat("cannot accumulate into ", name_of(type_of(target)), "; use a wider dtype"));
  }
}

}  // namespace tw::ops
