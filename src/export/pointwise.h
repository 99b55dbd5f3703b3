#pragma once

#include <optional>
#include <string>

#include "ir/program.h"

namespace tw::exported {

/// What a program does at each position, if it does the same at all of them and looks at no other. The text says
/// nothing of shapes, so programs of different ranks that give the same text can share their code.
///
/// Needs: a recorded program whose tensors all end in the same `rank` dims, after any that are indexed by constants.
std::optional<std::string> pointwise_formula(const Program& recorded, std::size_t rank);

}  // namespace tw::exported
