#include "targets/ascend/chip.h"

#include <cfloat>
#include <map>

#include "support/error.h"
#include "support/text.h"

namespace tw::ascend {
namespace {

using enum DType;

bool has_float8(DType dtype, const Chip& chip) {
  return chip.family->has_registers && is_float8(dtype) && dtype != F8E8M0;
}

}  // namespace

const Chip& chip_named(std::string_view name) {
  if (const Chip* chip = tl::npu::find_chip(name)) return *chip;
  throw Error(ErrorKind::Unsupported,
              cat("there is no target '", name, "'. The targets are: 'cpu', ",
                  join(tl::npu::kChips, ", ", [](const Chip& chip) { return cat('\'', chip.name, '\''); })));
}

float largest_of(DType dtype) {
  static const std::map<DType, float> kLargest = {{F8E4M3, 448}, {F8E5M2, 57344},     {HF8, 32768},
                                                  {F16, 65504},  {BF16, 0x1.fep127F}, {F32, FLT_MAX}};
  return kLargest.at(dtype);
}

bool fits_in(DType from, DType to) {
  const int narrow = info(from).bytes;
  const int wide = info(to).bytes;
  if (from == to) return true;
  if (is_float(from)) return is_float(to) && narrow < wide && !(from == F8E8M0 && to == F16);
  if (is_float(to)) return narrow < wide;
  return narrow < wide && (info(to).kind == NumberKind::Signed || info(from).kind == NumberKind::Unsigned);
}

DType code_type(DType dtype) {
  if (dtype == F32 || is_integer(dtype)) return dtype;
  return info(dtype).bytes == 1 ? U8 : info(dtype).bytes == 2 ? U16 : U64;
}

std::string element_type(DType dtype, const Chip& chip) {
  if (dtype == F16) return "half";
  if (dtype == BF16) return "bfloat16_t";
  if (!has_float8(dtype, chip)) return scalar_type(code_type(dtype));
  return dtype == F8E4M3 ? "float8_e4m3_t" : dtype == F8E5M2 ? "float8_e5m2_t" : "hifloat8_t";
}

std::string scalar_type(DType dtype) {
  if (is_integer(dtype)) {
    return cat(info(dtype).kind == NumberKind::Signed ? "int" : "uint", 8 * info(dtype).bytes, "_t");
  }
  return dtype == Bool ? "bool" : dtype == F64 ? "f64" : "float";
}

bool converts(DType from, DType to, const Chip& chip) {
  switch (from) {
    case F32: return to == F16 || to == BF16 || to == I16 || to == I32 || to == I64 || has_float8(to, chip);
    case F16: return to == F32 || is_byte_integer(to) || to == I16 || to == I32;
    case BF16: return to == F32 || to == I32;
    case I8:
    case U8: return to == F16;
    case I16: return to == F16 || to == F32;
    case I32: return to == F32 || to == I16 || to == I64;
    case I64: return to == F32 || to == I32;
    default: return to == F32 && has_float8(from, chip);
  }
}

bool multiplies(DType dtype, const Chip& chip) {
  return dtype == F16 || dtype == BF16 || dtype == F32 || dtype == I8 || (dtype != HF8 && has_float8(dtype, chip));
}

}  // namespace tw::ascend
