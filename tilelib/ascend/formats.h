#pragma once

#include "../exact_formats.h"

namespace tl::npu {

using namespace exact;
using exact::exactly;

/// An FP64 value, which no AI core has.
struct f64 {
  std::uint64_t bits;
};

TL_DEVICE Number exactly(f64 value) { return unpack(Format::F64, value.bits); }

TL_DEVICE f64 to_f64(Number number, Rounding rounding = Rounding::Default, bool saturate = false) {
  return {pack(Format::F64, number, rounding, saturate)};
}

}  // namespace tl::npu
