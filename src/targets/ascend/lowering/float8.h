// The 8-bit floats that a chip's TCVT lacks, on the vector unit.
#pragma once

#include "targets/ascend/lowering/tile_math.h"

namespace tw::ascend {

/// Whether FP32 becomes this dtype through `round_to_float8` and `encode_float8`.
bool is_encoded_in_software(DType dtype, const Chip& chip);

/// The nearest values of the format, still as FP32. Ties go as they do by default.
Value round_to_float8(TileMath& math, const Value& x, DType format);
/// The UINT8 codes of FP32 values that the format has.
Value encode_float8(TileMath& math, const Value& x, DType format);
/// The FP32 values of codes that are held as INT32.
Value decode_float8(TileMath& math, const Value& codes, DType format);

}  // namespace tw::ascend
