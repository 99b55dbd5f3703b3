#include "autodiff/emitter.h"

#include <algorithm>
#include <utility>

#include "ir/walk.h"

namespace tw::autodiff {

using enum OpCode;

Region& Emitter::redirect(Region& out) { return *std::exchange(out_, &out); }

TensorId Emitter::make(Op op, DType dtype, Shape shape) {
  const bool masked = std::ranges::any_of(op.inputs, [&](TensorId input) { return is_masked(input); });
  op.where = where_;
  const TensorId result = append(program_, *out_, std::move(op), dtype, std::move(shape));
  return masked ? mark_masked(result) : result;
}

void Emitter::add(Op op) {
  op.where = where_;
  out_->push_back(std::move(op));
}

TensorId Emitter::constant(DType dtype, Shape shape, double value) {
  Literal literal{.real = dtype == DType::F32 ? static_cast<float>(value) : value};
  if (!is_float(dtype)) literal = {.integer = static_cast<std::int64_t>(value)};
  return make({.code = Constant, .attributes = literal}, dtype, std::move(shape));
}

TensorId Emitter::index_value(Shape shape, const Sym& formula) {
  return make({.code = IndexValue, .attributes = Formula{formula}}, DType::I64, std::move(shape));
}

TensorId Emitter::apply(OpCode code, std::vector<TensorId> inputs) {
  const DType result = info(code).compares ? DType::Bool : compute_type(dtype(inputs.back()));
  Shape common = shape(inputs[0]);
  return make({.code = code, .inputs = std::move(inputs)}, result, std::move(common));
}

TensorId Emitter::cast(TensorId value, DType dtype) {
  if (this->dtype(value) == dtype) return value;
  if (narrow_.contains(value) && this->dtype(narrow_[value]) == dtype) return narrow_[value];
  const TensorId result = make({.code = Cast, .inputs = {value}, .attributes = Conversion{}}, dtype, shape(value));
  if (dtype == compute_type(this->dtype(value))) narrow_[result] = value;
  return result;
}

TensorId Emitter::detach(TensorId value, TensorId surrogate) {
  Op op{.code = Detach, .inputs = {value}};
  if (surrogate != TensorId::None) op.inputs.push_back(surrogate);
  return make(std::move(op), dtype(value), shape(value));
}

TensorId Emitter::remap(TensorId value, Index index, Shape shape) {
  if (shape == this->shape(value) && index == identity_index(shape.size())) return value;
  const TensorId result =
      make({.code = Remap, .inputs = {value}, .attributes = Mapping{index, shape}}, dtype(value), shape);
  if (narrow_.contains(value)) narrow_[result] = remap(narrow_[value], std::move(index), std::move(shape));
  return result;
}

TensorId Emitter::sum(TensorId value, std::vector<int> axes) {
  if (axes.empty()) return value;
  Shape reduced = shape(value);
  for (const int axis : axes) reduced[axis] = 1;
  return make({.code = Reduce, .inputs = {value}, .attributes = Reduction{Combiner::Sum, std::move(axes)}},
              compute_type(dtype(value)), std::move(reduced));
}

TensorId Emitter::read(TensorId source, bool is_memory, Access access, std::span<const TensorId> indices, Shape shape) {
  if (!is_memory && indices.empty()) return remap(source, std::move(access.index), std::move(shape));
  access.combiner = Combiner::None;
  Op op{.code = is_memory ? Load : Gather, .inputs = {source}, .attributes = std::move(access)};
  op.inputs.insert(op.inputs.end(), indices.begin(), indices.end());
  return make(std::move(op), dtype(source), std::move(shape));
}

TensorId Emitter::load(TensorId memory, Index index, Shape shape) {
  return read(memory, true, {.index = std::move(index)}, {}, std::move(shape));
}

TensorId Emitter::declare(DType dtype, Shape shape, std::string name) {
  const TensorId memory = tw::declare(program_, *out_, dtype, std::move(shape), where_);
  program_[memory].name = std::move(name);
  return memory;
}

void Emitter::store(TensorId memory, TensorId value, Access access, std::span<const TensorId> indices) {
  Op op{.code = Store, .inputs = {value}, .target = memory, .attributes = std::move(access)};
  op.inputs.insert(op.inputs.end(), indices.begin(), indices.end());
  add(std::move(op));
}

TensorId Emitter::insert(TensorId destination, TensorId value, Access access, std::span<const TensorId> indices) {
  Op op{.code = Insert, .inputs = {value}, .attributes = std::move(access)};
  op.inputs.insert(op.inputs.end(), indices.begin(), indices.end());
  op.inputs.push_back(destination);
  return make(std::move(op), dtype(destination), shape(destination));
}

Sym Emitter::read_scalar(TensorId source, Index index, const Sym& symbol) {
  add({.code = ReadScalar, .inputs = {source}, .attributes = Binding{{symbol}, std::move(index)}});
  return symbol;
}

TensorId Emitter::mark_masked(TensorId value) {
  masked_.insert(value);
  return value;
}

Value Value::like(double number) const {
  return {emitter, emitter->constant(compute_type(emitter->dtype(id)), emitter->shape(id), number)};
}

Value select(Value condition, Value if_true, Value if_false) {
  return {condition.emitter, condition.emitter->apply(Select, {condition.id, if_true.id, if_false.id})};
}

void rebind_all(Rebinder& rebinder, Region& ops) {
  walk_mutable(ops, [&](Op& op) {
    rebinder.apply(op);
    auto* binding = std::get_if<Binding>(&op.attributes);
    for (Sym& symbol : binding != nullptr ? std::span(binding->symbols) : std::span<Sym>()) {
      const Sym renewed = copy_of_symbol(symbol, rebinder.symbols());
      if (renewed.lower() == symbol.lower() && renewed.upper() == symbol.upper()) continue;
      rebinder.replace(std::exchange(symbol, renewed), renewed);
    }
  });
}

Op make_loop(std::string name, const Sym& trips, const Location& where) {
  return {.code = For,
          .attributes = Loop{.index = Loop::make_index(std::move(name), trips), .trips = trips},
          .regions = {Region()},
          .where = where};
}

}  // namespace tw::autodiff
