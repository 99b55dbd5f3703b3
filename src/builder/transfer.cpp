#include "builder/transfer.h"

namespace tw {

bool is_flag(const Sym& value) { return provably_le(0, value) && provably_le(value, 1); }

Sym choose_integer(const Sym& condition, const Sym& if_true, const Sym& if_false) {
  if (if_true == if_false || !is_flag(if_true) || !is_flag(if_false)) return select(condition, if_true, if_false);
  if (if_true == Sym(1)) return logical_or(condition, if_false);
  if (if_false == Sym(1)) return logical_or(logical_not(condition), if_true);
  return logical_or(logical_and(condition, if_true), logical_and(logical_not(condition), if_false));
}

Shape put_valid_shape(BuilderState& state, Place place, TensorId tensor) {
  Shape extents = state.program[tensor].shape;
  if (state.facts(tensor).is_parameter || extents.empty()) return extents;
  for (Sym& extent : extents) extent = Sym::symbol("valid", Sym(0), extent);
  state.put(place, {.code = OpCode::ValidShape, .inputs = {tensor}, .attributes = Binding{.symbols = extents}});
  return extents;
}

TensorId declare_slot(BuilderState& state, Place place, DType dtype, Shape shape, bool zeroed) {
  const TensorId tensor =
      state.put(place, {.code = OpCode::Declare, .attributes = Storage{.zeroed = zeroed}}, dtype, std::move(shape));
  state.facts(tensor).role = Role::Slot;
  return tensor;
}

void put_assign(BuilderState& state, Place place, TensorId target, TensorId source) {
  const Shape shape = state.program[target].shape;
  if (shape != state.program[source].shape) {
    Shape valid = put_valid_shape(state, place, source);
    for (std::size_t dim = 0; dim < shape.size(); ++dim) valid[dim] = min(valid[dim], shape[dim]);
    const Mapping cut{.index = identity_index(shape.size()), .valid = valid};
    source = state.put(place, {.code = OpCode::Remap, .inputs = {source}, .attributes = cut},
                       state.program[source].dtype, shape);
    state.facts(source).role = Role::Slot;
  }
  state.put(place, {.code = OpCode::Assign, .inputs = {source}, .target = target});
}

void put_store_flat(BuilderState& state, Place place, TensorId target, TensorId source) {
  const Shape& from = state.program[source].shape;
  const Shape& to = state.program[target].shape;
  std::vector<Sym> index = identity_index(to.size());
  if (from != to) {
    Sym position = 0;
    for (std::size_t dim = 0; dim < from.size(); ++dim) {
      position = position * from[dim] + Sym::axis(static_cast<int>(dim));
    }
    for (std::size_t dim = to.size(); dim-- > 0;) {
      index[dim] = dim == 0 ? position : floor_mod(position, to[dim]);
      position = floor_div(position, to[dim]);
    }
  }
  state.put(place, {.code = OpCode::Store, .inputs = {source}, .target = target, .attributes = Access{.index = index}});
}

void put_assign_integer(BuilderState& state, Place place, TensorId target, const Sym& value) {
  put_assign(state, place, target,
             state.put(place, {.code = OpCode::IndexValue, .attributes = Formula{value}}, DType::I64, {}));
}

Sym put_read_integer(BuilderState& state, Place place, TensorId source, Sym symbol, bool from_data) {
  state.put(place, {.code = OpCode::ReadScalar, .inputs = {source}, .attributes = Binding{.symbols = {symbol}}});
  state.facts(symbol).from_data = from_data;
  return symbol;
}

void put_if(BuilderState& state, Place place, const Sym& condition, Region ops) {
  Op branch{.code = OpCode::If, .attributes = Formula{condition}};
  branch.regions.push_back(std::move(ops));
  branch.regions.emplace_back();
  state.put(place, std::move(branch));
}

}  // namespace tw
