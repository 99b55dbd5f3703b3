// `t[:] = v` as PyPTO has it: the name `t` stands for `v`, whatever their shapes.
#pragma once

#include "builder/builder.h"

namespace tw::ops {

/// Gives the handle that the target's name stands for afterwards. That is the target itself if the value broadcasts to
/// it and `broadcasts` allows that, or if a run-time loop or branch would have to change its shape.
Value move_tensor(Builder& builder, Value target, Value value, bool broadcasts);

/// A local tensor with the model's shape and dtype. It is declared inside `depth` loops and branches, or as few more as
/// its shape needs.
Value declare_like(Builder& builder, Value model, int depth);

}  // namespace tw::ops
