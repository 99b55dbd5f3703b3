#include "builder/whole_dims.h"

#include <algorithm>

namespace tw {
namespace {

/// With each extent that is known to be whole as the size that it equals.
Sym with_whole_extents(const BuilderState& state, const Sym& value) { return substitute(value, state.whole_extents); }

bool is_whole(const BuilderState& state, const Sym& valid, const Sym& size) {
  if (valid == size) return true;
  const Sym known = with_whole_extents(state, valid);
  const Sym wanted = with_whole_extents(state, size);
  return known == wanted || provably_le(wanted, known) || state.scopes.knows(eq(known, wanted));
}

DimSet ragged_dims_of_result(BuilderState& state, const Op& op) {
  const Shape& shape = state.program[op.result].shape;
  DimSet ragged;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (op.code == OpCode::Remap) {
      ragged[dim] = !is_whole(state, op.as<Mapping>().valid[dim], shape[dim]);
      continue;
    }
    for (std::size_t input = 0; input < op.inputs.size(); ++input) {
      const DimSet given = state.facts(op.inputs[input]).ragged_dims;
      if (op.code == OpCode::PackedMatmul ? given.any() : given[dim] && keeps_extent(op, input, dim, shape.size())) {
        ragged.set(dim);
      }
    }
  }
  return ragged;
}

void follow_assignment(BuilderState& state, const Scope& scope, const Op& op) {
  TensorFacts& target = state.facts(op.target);
  const DimSet added = state.facts(op.inputs[0]).ragged_dims & ~target.ragged_dims;
  const bool may_be_carried = target.role == Role::Slot || scope.depth > target.depth;
  if (target.is_parameter || added.none()) return;
  state.has_late_ragged_dims |= target.is_read && may_be_carried;
  target.ragged_dims |= added;
}

}  // namespace

void follow_whole_dims(BuilderState& state, const Scope& scope, const Op& op) {
  if (op.result != TensorId::None) {
    state.facts(op.result).ragged_dims = ragged_dims_of_result(state, op);
  } else if (op.code == OpCode::Assign) {
    follow_assignment(state, scope, op);
  } else if (op.code == OpCode::ValidShape) {
    const Shape& shape = state.program[op.inputs[0]].shape;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      if (state.facts(op.inputs[0]).ragged_dims[dim]) continue;
      state.whole_extents.emplace(op.as<Binding>().symbols[dim].id(), with_whole_extents(state, shape[dim]));
    }
  } else if (op.code == OpCode::Let) {
    const Sym known = with_whole_extents(state, op.as<Binding>().values.front());
    if (known.size() <= kLargestUnnamed) state.whole_extents.emplace(op.as<Binding>().symbols.front().id(), known);
  }
}

bool keeps_extent(const Op& op, std::size_t input, std::size_t dim, std::size_t rank) {
  if (op.code == OpCode::Matmul) return dim + 2 < rank || dim + 2 == rank + input;
  if (op.code == OpCode::PackedMatmul) return input + 1 == op.inputs.size();
  if (op.code == OpCode::Gather) return input >= 1;
  return op.code != OpCode::Reduce || std::ranges::count(op.as<Reduction>().axes, static_cast<int>(dim)) == 0;
}

}  // namespace tw
