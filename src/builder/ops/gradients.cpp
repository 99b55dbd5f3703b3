#include "builder/ops/gradients.h"

#include <utility>

#include "builder/control.h"
#include "builder/ops/layout.h"
#include "builder/state.h"

namespace tw::ops {
namespace {

using enum OpCode;

/// What the target holds at the positions that a write of the value goes to.
Variable overwritten(Builder& builder, const Variable& value, const Variable& target, const Access& access,
                     const std::vector<TensorId>& indices) {
  const Variable whole = filled(builder, target, read_input(builder, 0.0));
  if (indices.empty()) return remap(builder, whole, value.shape, access.index, extents(builder, value));
  Op gather{.code = Gather, .inputs = {whole.tensor}, .attributes = access};
  // Indices beyond the valid part of the value are unchecked.
  for (const TensorId index : indices) {
    const Variable positions{.tensor = index, .dtype = builder.program()[index].dtype, .shape = value.shape};
    Shape valid = extents(builder, positions);
    const Shape used = extents(builder, value);
    for (std::size_t dim = 0; dim < valid.size(); ++dim) valid[dim] = min(valid[dim], used[dim]);
    gather.inputs.push_back(crop(builder, positions, value.shape, valid).tensor);
  }
  return make(builder, std::move(gather), stored_dtype(builder, whole), type_of(whole), value.shape);
}

}  // namespace

Variable detached(Builder& builder, const Variable& value, const std::optional<Variable>& surrogate) {
  if (!is_float(value.dtype)) return value;
  Op op{.code = Detach, .inputs = {value.tensor}};
  if (surrogate) op.inputs.push_back(broadcast(builder, coerce(builder, *surrogate, value.dtype), value.shape).tensor);
  Variable result = value;
  result.tensor = builder.emit(std::move(op), stored_dtype(builder, value), value.shape);
  return result;
}

Value detach(Builder& builder, Value input, std::optional<Value> surrogate) {
  const Variable source = read(builder, input);
  const bool has_surrogate = surrogate && !gradients_are_stopped(builder);
  return publish(builder,
                 has_surrogate ? detached(builder, source, read(builder, *surrogate)) : detached(builder, source),
                 source);
}

void stop_gradients(Builder& builder, bool stopped) { builder.state().stops_gradients = stopped; }

bool gradients_are_stopped(const Builder& builder) { return builder.state().stops_gradients; }

Variable tracked(Builder& builder, const Variable& value) {
  return gradients_are_stopped(builder) ? detached(builder, value) : value;
}

Variable as_written(Builder& builder, const Variable& value, const Variable& target, const Access& access,
                    const std::vector<TensorId>& indices) {
  if (!gradients_are_stopped(builder) || !is_float(target.dtype)) return value;
  if (access.combiner != Combiner::None) return detached(builder, value);
  stop_gradients(builder, false);
  const Variable result = detached(builder, value, overwritten(builder, value, target, access, indices));
  stop_gradients(builder, true);
  return result;
}

std::vector<Value> open_gradient_rule(Builder& builder, const std::vector<Value>& outputs) {
  open_branch(builder, 0);
  Scope& scope = builder.state().scopes.current();
  scope.gradient_rule = &scope;
  std::vector<Value> gradients;
  for (const Value output : outputs) {
    const Variable kept = read(builder, output);
    const Op op{.code = Cotangent, .inputs = {kept.tensor}};
    const Type type{kept.dtype};
    gradients.push_back(builder.add(make(builder, op, compute_type(kept.dtype), type, kept.shape)));
  }
  return gradients;
}

void backpropagate(Builder& builder, Value gradient, Value input) {
  const Variable target = read(builder, input);
  const Variable wide = coerce(builder, read(builder, gradient), compute_type(target.dtype));
  builder.emit({.code = Backpropagate, .inputs = {broadcast(builder, wide, target.shape).tensor, target.tensor}});
}

}  // namespace tw::ops
