#pragma once

#include <algorithm>

#include "ir/program.h"

namespace tw {

/// Whether a tensor parameter's dim or stride is a symbol of its own, and does not follow from integer parameters.
inline bool is_own_symbol(const Program& program, const Sym& value) {
  return value.is_symbol() && std::ranges::none_of(program.parameters, [&](const Parameter& parameter) {
           return parameter.kind == Parameter::Kind::Integer && parameter.symbol == value;
         });
}

}  // namespace tw
