// What a kernel says about its own gradients. None of it changes a result.
#pragma once

#include <optional>
#include <vector>

#include "builder/ops/core.h"

namespace tw::ops {

/// The value, whose gradient goes to the surrogate or nowhere. A surrogate broadcasts to it, and is valid as far.
Variable detached(Builder& builder, const Variable& value, const std::optional<Variable>& surrogate = std::nullopt);
Value detach(Builder& builder, Value input, std::optional<Value> surrogate);

/// While they are stopped, as under `torch.no_grad`, no operation passes a gradient to its inputs.
void stop_gradients(Builder& builder, bool stopped);
bool gradients_are_stopped(const Builder& builder);

/// The value, detached if gradients are stopped.
Variable tracked(Builder& builder, const Variable& value);
/// What to store for a value. As in PyTorch, a write that gradients do not see leaves the target's own path open.
Variable as_written(Builder& builder, const Variable& value, const Variable& target, const Access& access,
                    const std::vector<TensorId>& indices = {});

/// Opens the branch that holds a helper's own backward, and gives the gradients of the outputs, each a result of
/// `detach` that nothing has used. `close_construct` ends it.
std::vector<Value> open_gradient_rule(Builder& builder, const std::vector<Value>& outputs);
/// Directly in that branch. Both are floats of one shape, and nothing writes `input`.
void backpropagate(Builder& builder, Value gradient, Value input);

}  // namespace tw::ops
