// A kernel's parameters and results, and the end of its recording.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "builder/builder.h"

namespace tw {

/// A missing dim is dynamic. One that is not constant must follow from integer parameters.
Value add_tensor_parameter(Builder& builder, const std::string& name, DType dtype,
                           const std::vector<std::optional<Sym>>& dims);
Sym add_integer_parameter(Builder& builder, const std::string& name, std::optional<Sym> lower = {});
Value add_float_parameter(Builder& builder, const std::string& name);

/// Returns the value from the kernel, with zeros outside its valid corner. Gives the position of its parameter.
int add_result(Builder& builder, Value value);

/// Notes `name = value` where the name held `previous`. It is a mistake if that is an argument and neither is used.
void note_rebinding(Builder& builder, const std::string& name, Value previous, std::optional<Value> value);

/// The pairs given to `Builder::assume_no_broadcast`.
std::vector<std::pair<Sym, Sym>> equal_dims(const Builder& builder);

/// Checks how tensors were used and gives the whole program. The builder is then spent.
Program finish(Builder& builder);

}  // namespace tw
