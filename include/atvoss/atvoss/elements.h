#pragma once

#include <type_traits>

#include "kernel_operator.h"
#include "tilewright/tensor.h"

namespace Atvoss::detail {

template <class T>
concept Float =
    std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, half> || std::is_same_v<T, bfloat16_t>;

template <class T>
concept Number = Float<T> || std::is_integral_v<T>;

template <class T>
constexpr tilewright_dtype dtype_of() {
  static_assert(Number<T>, "an element is a float, double, half, bfloat16_t, bool or integer");
  if (std::is_same_v<T, half>) return TILEWRIGHT_FLOAT16;
  if (std::is_same_v<T, bfloat16_t>) return TILEWRIGHT_BFLOAT16;
  if (Float<T>) return sizeof(T) == 4 ? TILEWRIGHT_FLOAT32 : TILEWRIGHT_FLOAT64;
  if (std::is_same_v<T, bool>) return TILEWRIGHT_BOOL;
  const int doublings = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  return static_cast<tilewright_dtype>((std::is_signed_v<T> ? TILEWRIGHT_INT8 : TILEWRIGHT_UINT8) + doublings);
}

}  // namespace Atvoss::detail
