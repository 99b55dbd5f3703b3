// What the compiler needs to know of a chip's types.
#pragma once

#include <string>

#include "ascend/chips.h"
#include "ir/dtype.h"

namespace tw::ascend {

using tl::npu::Chip;
using tl::npu::Memory;
using tl::npu::Pipe;

constexpr std::int64_t kBlockBytes = 32;

constexpr std::int64_t round_up(std::int64_t value, std::int64_t unit) { return (value + unit - 1) / unit * unit; }

/// Throws an Unsupported error that lists the targets.
const Chip& chip_named(std::string_view name);

inline bool is_float8(DType dtype) { return is_float(dtype) && info(dtype).bytes == 1; }
inline bool is_narrow_float(DType dtype) { return is_float(dtype) && info(dtype).bytes < 4; }

/// The greatest finite value of a float with a sign, of up to 32 bits.
float largest_of(DType dtype);

/// Whether each value of one dtype is a value of the other. Neither is Bool.
bool fits_in(DType from, DType to);

/// The type in which the scalar unit moves elements: an unsigned integer, for a float that it lacks.
DType code_type(DType dtype);

/// The C++ type of a tile's or a tensor's elements.
std::string element_type(DType dtype, const Chip& chip);
/// The C++ type of a scalar of a compute type, or of an integer.
std::string scalar_type(DType dtype);

/// Whether one TCVT does it.
bool converts(DType from, DType to, const Chip& chip);
/// Whether the cube unit multiplies two operands of this dtype.
bool multiplies(DType dtype, const Chip& chip);

}  // namespace tw::ascend
