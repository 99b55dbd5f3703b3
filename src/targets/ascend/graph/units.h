// Which units of the chip an op needs.
#pragma once

#include "passes/analysis/placements.h"

namespace tw::ascend {

/// Sets of kinds of core. Work that needs neither is scalar, and every core that gets to it does it for itself.
enum Units : std::uint8_t { kScalar = 0, kVector = 1, kCube = 2, kBoth = 3 };

/// Whether tilelib's scalars.h has an elementwise op, for operands of this compute type.
bool scalar_unit_has(OpCode code, DType type);

/// Needs: registers placed.
class Work : public Placements {
 public:
  explicit Work(const Program& program);

  [[nodiscard]] Units units(const Op& op) const;
  [[nodiscard]] Units units(const Region& region) const;
};

}  // namespace tw::ascend
