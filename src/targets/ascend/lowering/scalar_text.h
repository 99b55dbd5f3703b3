// Expressions for the scalar unit, over tilelib's scalars.h. Operands and results have their dtype's compute type.
#pragma once

#include <string>
#include <vector>

#include "ir/program.h"

namespace tw::ascend {

std::string literal_text(DType dtype, const Literal& literal);

/// Of an elementwise op other than a cast.
std::string operation_text(OpCode code, DType result, const std::vector<std::string>& operands);
std::string cast_text(const std::string& operand, DType from, DType to, Conversion conversion);

/// The value of a dtype, from the code in which an element of `held` keeps it.
std::string decoded_text(const std::string& code, DType held, DType dtype);
/// The code of a value that `held` keeps exactly.
std::string encoded_text(const std::string& value, DType held);

/// Whether a cast rounds to an integral value of its own dtype.
inline bool rounds_in_place(DType from, DType to, Conversion conversion) {
  return from == to && is_float(to) && conversion.rounding != Rounding::Default && conversion.rounding != Rounding::Odd;
}

}  // namespace tw::ascend
