#pragma once

#include <compare>
#include <vector>

#include "ir/program.h"

namespace tw {

/// Ops with equal keys compute the same thing from the same inputs.
struct OpKey {
  std::vector<std::int64_t> numbers;
  std::vector<Sym> expressions;

  friend std::strong_ordering operator<=>(const OpKey&, const OpKey&) = default;
};

OpKey key_of(const Program& program, const Op& op);

}  // namespace tw
