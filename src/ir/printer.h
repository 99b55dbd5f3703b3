#pragma once

#include <string>

#include "ir/names.h"
#include "ir/program.h"

namespace tw {

/// The text that `parse_program` reads. Names are numbered in order of appearance, so equal programs print alike.
std::string to_string(const Program& program);

/// What that prints after an op's inputs: nothing, or a space and its attributes.
std::string attributes_text(const Program& program, const Op& op, Names& names);

std::string to_string(Stage stage);
std::string to_string(Combiner combiner);
std::string to_string(Rounding rounding);

}  // namespace tw
