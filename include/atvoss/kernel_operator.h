// The global names that operators' sources expect.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "acl/acl.h"

#define __host_aicore__  // NOLINT(bugprone-reserved-identifier)

namespace Atvoss::detail {

/// A float of 16 bits, which converts to and from `float`, rounding to nearest even.
template <int kFractionBits>
class NarrowFloat {
 public:
  NarrowFloat() = default;
  NarrowFloat(double value) : bits_(encode(value)) {}  // NOLINT(google-explicit-constructor)

  operator float() const {  // NOLINT(google-explicit-constructor)
    const int field = (bits_ & 0x7fff) >> kFractionBits;
    const int fraction = bits_ & (kOne - 1);
    const float special = fraction == 0 ? INFINITY : NAN;
    const int significand = field == 0 ? 2 * fraction : kOne + fraction;
    const float magnitude =
        field == 2 * kBias + 1 ? special : std::ldexp(static_cast<float>(significand), field - kBias - kFractionBits);
    return (bits_ & 0x8000) != 0 ? -magnitude : magnitude;
  }

 private:
  static constexpr int kOne = 1 << kFractionBits;
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr int kInfinity = (2 * kBias + 1) * kOne;

  static std::uint16_t encode(double value) {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return static_cast<std::uint16_t>(sign | kInfinity | kOne / 2);
    const double magnitude = std::fabs(value);
    const int exponent = magnitude < std::ldexp(1.0, 1 - kBias) ? 1 - kBias : std::ilogb(magnitude);
    if (exponent > kBias) return static_cast<std::uint16_t>(sign | kInfinity);
    // A significand that rounds up to the next power of two carries into the exponent.
    const auto significand = static_cast<int>(std::nearbyint(std::ldexp(magnitude, kFractionBits - exponent)));
    return static_cast<std::uint16_t>(sign | ((exponent + kBias - 1) * kOne + significand));
  }

  std::uint16_t bits_;
};

}  // namespace Atvoss::detail

using half = Atvoss::detail::NarrowFloat<10>;
using bfloat16_t = Atvoss::detail::NarrowFloat<7>;
